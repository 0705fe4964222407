import pytest

import tilewright as tw
import tilewright.language as tl
from support import runtime_kernels as kernels


@pytest.fixture(params=["interpreter", "mock", "gpu"])
def device(request, torch):
    if request.param != "interpreter":
        request.getfixturevalue(request.param)
    return "cuda" if request.param == "gpu" else "cpu"


def product():
    """Allocates its result, and its backward calls it."""

    def multiply(x, y, out):
        out = x * y

    kernel = kernels.allocating(kernels.elementwise(multiply, 3, block=32))
    kernel.backward(lambda grad, x, y: (kernel(grad, y), kernel(grad, x)))
    return kernel


def square():
    """Writes its second argument."""
    kernel = kernels.square(block=32)
    kernel.backward(lambda grad, x: 2 * x * grad)
    return kernel


def assert_same_gradients(torch, ours, reference, *inputs):
    results = ours(*inputs), reference(*inputs)
    torch.testing.assert_close(*results)
    weights = torch.randn_like(results[0])
    torch.testing.assert_close(*(torch.autograd.grad(r, inputs, weights) for r in results))


def test_with_no_backward_a_gradient_is_an_error(torch, device):
    kernel, out = kernels.square(block=32), torch.zeros(4, device=device)
    x = torch.ones(4, device=device, requires_grad=True)
    with torch.no_grad():
        kernel(x, out)
    out.zero_()
    with pytest.raises(tw.Error, match="'x' requires a gradient, but the kernel has no backward"):
        kernel(x, out)
    assert not out.any()


def test_a_write_bumps_the_version(torch, device):
    increment, weight = kernels.increment(block=32), torch.ones(4, device=device).requires_grad_()
    for _ in range(2):
        x = torch.ones(4, device=device)
        loss = (weight * x).sum()
        increment(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        increment(x := torch.ones(4, device=device))
    assert (x == 2).all()


@pytest.mark.costly
def test_tensors_that_mean_more_than_their_memory_are_refused(torch, device):
    kernel, forward_ad = kernels.square(block=32), torch.autograd.forward_ad
    z, out = torch.ones(4, dtype=torch.complex64, device=device), torch.zeros(4, device=device)
    kernel(z.imag, out)
    with pytest.raises(tw.Error, match="negated"):
        kernel(z.conj().imag, out)
    with forward_ad.dual_level():
        kernel(out + 1, out)
        with pytest.raises(tw.Error, match="forward-mode"):
            kernel(forward_ad.make_dual(out + 1, out + 1), out)
    with pytest.raises(tw.Error, match="cannot take this Tensor"):
        kernel(out.to_sparse(), out)


def test_first_and_second_gradients(torch, device):
    kernel = product()
    x, y = (torch.randn(3, dtype=torch.float64, device=device).requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(kernel, (x, y), fast_mode=True)
    assert torch.autograd.gradgradcheck(kernel, (x, y), fast_mode=True)
    assert_same_gradients(
        torch, lambda x, y: kernel(x, x) + kernel(x, y=y), lambda x, y: x * x + x * y, x, y
    )


def test_gradients_through_written_arguments(torch, device):
    kernel = square()

    def ours(x):
        y = x * 3
        kernel(y, y)
        kernel(x[:4], y[4:])
        return y

    def reference(x):
        return torch.cat([(x[:4] * 3) ** 2, x[:4] ** 2])

    x = torch.randn(8, device=device, requires_grad=True)
    with pytest.raises(tw.Error, match="leaf"):
        kernel(x, x)
    assert_same_gradients(torch, ours, reference, x)


def test_a_backward_can_ask_for_the_result(torch):
    def exponential(x, out, rate):
        out = tl.exp(x * rate)

    kernel = kernels.allocating(kernels.elementwise(exponential, 2, 1))
    kernel.backward(lambda grad, x, *, rate, result: grad * result * rate)
    x = torch.randn(8, requires_grad=True)
    assert_same_gradients(torch, lambda x: kernel(x, rate=0.5), lambda x: (x * 0.5).exp(), x)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda grad, x, y, z: grad, "does not fit this call"),
        (lambda grad, x, y: None, "returned nothing"),
        (lambda grad, x, y: grad, "no gradient for 'y'"),
        (lambda grad, x, y: (grad, grad[None]), r"gave \(1, 4\) for argument 1"),
    ],
)
def test_a_faulty_backward_is_an_error_at_its_line(torch, backward, message):
    kernel, (x, y) = product(), torch.ones(2, 4, requires_grad=True)
    kernel.backward(backward)
    with pytest.raises(tw.Error, match=message) as caught:
        kernel(x, y).sum().backward()
    assert "lambda grad" in str(caught.value)


def test_meta_tensors_get_the_shape_rule(torch):
    x = torch.empty(7, dtype=torch.float16, device="meta")
    result = product()(x, x)
    assert (result.shape, result.dtype, result.is_meta) == ((7,), torch.float16, True)


def backend_for(device):
    """Inductor needs many seconds to build code for a CPU."""
    return "inductor" if device == "cuda" else "aot_eager"


@pytest.mark.costly
def test_one_graph_with_gradients_for_all_sizes(torch, device):
    multiply, squared = product(), square()

    def model(x, y):
        out = torch.empty_like(x)
        squared(multiply(x.sin(), y), out)
        return out + 1

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend_for(device))
    for size, stance in ((8, "default"), (40, "fail_on_recompile")):
        x, y = (torch.randn(size, device=device, requires_grad=True) for _ in range(2))
        with torch.compiler.set_stance(stance):
            assert_same_gradients(torch, compiled, lambda x, y: (x.sin() * y) ** 2 + 1, x, y)


@pytest.mark.costly
def test_a_graph_writes_its_inputs_and_sees_edits(torch, device):
    step = 1

    def advance(x, amount):
        x += step * amount

    kernel = kernels.elementwise(advance, 1, 1, block=32)

    @torch.compile(fullgraph=True, backend=backend_for(device))
    def model(x, amount):
        kernel(x[2:], amount=amount)
        return x * 2

    x = torch.zeros(4, device=device)
    assert model(x, 0.5).tolist() == [0, 0, 1, 1]
    step = 10
    for amount in (0.5, 2, 3):
        model(x, amount)
    assert x.tolist() == [0, 0, 55.5, 55.5]


def test_a_graph_keeps_the_aliasing_of_arguments(torch, device):
    def store_then_read(slot, x, out):
        slot = 7
        out = x.source[out.offsets(0) + 4]

    kernel = kernels.elementwise(store_then_read, 3, block=8)

    def model(x):
        out = x.new_empty(4)
        kernel(x[4:], x, out)
        return out

    compiled = torch.compile(model, fullgraph=True, backend=backend_for(device))
    for run in (model, compiled):
        x = torch.zeros(8, device=device)
        assert (run(x).tolist(), x.tolist()) == ([7] * 4, [0] * 4 + [7] * 4)


def test_a_graph_passes_compile_time_arguments(torch):
    def arrangement(x, out, dtype, function):
        return x.tile((4,)), out.tile((4,)), dtype, function

    def application(x, out, dtype, function):
        out = function(x).to(dtype)

    constants = [tw.Tensor(0, constexpr=True) for _ in range(2)]
    kernel = tw.make(arrangement, application, (tw.Tensor(1), tw.Tensor(1), *constants))

    def negate(x):
        return -x

    x, out = torch.full((4,), 2.5), torch.zeros(4)
    model = torch.compile(
        lambda: kernel(x, out, tw.int32, negate), fullgraph=True, backend="aot_eager"
    )
    model()
    assert out.tolist() == [-2] * 4


def test_a_missing_backward_is_found_in_a_graph_too(torch):
    kernel = kernels.allocating(kernels.square())
    compiled = torch.compile(lambda x: kernel(x), fullgraph=True, backend="aot_eager")
    with pytest.raises(Exception, match="has no backward"):
        compiled(torch.ones(4, requires_grad=True))


def test_a_call_from_code_that_the_compiler_skips(torch):
    kernel, graphs = kernels.increment(), []

    @torch.compiler.disable(recursive=False)
    def skipped(x):
        kernel(x)

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    def model(x):
        skipped(x)

    model(x := torch.zeros(4))
    assert (x.tolist(), graphs) == ([1] * 4, [])


def test_torch_export(torch):
    kernel = product()

    class Model(torch.nn.Module):
        def forward(self, x):
            return kernel(x, x)

    program = torch.export.export(Model(), (torch.ones(4),))
    assert "torch.ops.tilewright.multiply" in program.graph_module.code
    assert program.module()(torch.full((4,), 3.0)).tolist() == [9] * 4
