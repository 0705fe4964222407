"""Derived gradients under PyTorch's autograd and `torch.compile`: what is saved, and what runs."""

import importlib
import math

import pytest
import torch
from torch.nn import functional

import tilewright as tw
import tilewright.language as tl
from support.gradients import backward_kernels, compare, device_of, normal, saved_by


def rms_norm(x, w, *, eps=1e-3):
    return x * tl.rsqrt(tl.mean(x * x) + eps) * w


def new_rms_norm():
    return tw.kernel("b... [n], [n] -> b... [n]")(rms_norm)


def rms_norm_in_torch(x, w):
    return functional.rms_norm(x, w.shape, w, 1e-3)


def test_only_the_gradients_that_are_needed_are_computed():
    kernel = tw.kernel("m [k], [k] n -> m n")(lambda a, b: tl.dot(a, b))
    a, b = normal((5, 3), (3, 4))
    (saved,) = saved_by(kernel, a.requires_grad_(), b)
    assert saved is b
    assert len(backward_kernels(kernel)) == 1


def test_an_output_that_is_not_used_leaves_no_nan(backend):
    kernel = tw.kernel("... -> ..., ...")(lambda x: (x * x, tl.sqrt(x)))
    x = torch.tensor([0.0, -1, 2], device=device_of(backend), requires_grad=True)
    kernel(x)[0].sum().backward()
    assert x.grad.tolist() == [0, -2, 4]


def test_one_tensor_may_be_several_arguments(backend):
    kernel = tw.kernel("m [k], n [k] -> m n")(lambda a, b: tl.dot(a, tl.trans(b)))
    compare(lambda x: kernel(x, x), lambda x: x @ x.T, *normal((5, 3)), device=device_of(backend))


def test_out_may_be_an_input_or_part_of_a_larger_tensor(backend):
    kernel = new_rms_norm()

    def ours(x, w):
        y = x * 2
        kernel(y, w, out=y)
        kernel(x[:2], w, out=y[3:])
        return y

    def theirs(x, w):
        return torch.cat([rms_norm_in_torch(x * 2, w)[:3], rms_norm_in_torch(x[:2], w)])

    compare(ours, theirs, *normal((5, 9), (9,)), device=device_of(backend), order=2)


@pytest.mark.parametrize("adds", [True, False])
def test_a_kernel_that_updates_its_argument(adds, backend):
    @tw.kernel("m d, m, [c] d ->")
    def scatter(x, label, total):
        if adds:
            tl.atomic_add(total[label], x * x)
        else:
            total[label] = x * x

    def ours(x, label, start):
        scatter(x, label, total := start.sin())
        return total

    def theirs(x, label, start):
        return start.sin().index_put((label,), x * x, accumulate=adds)

    (x, start), label = normal((4, 3), (6, 3)), torch.tensor([5, 0, 2, 0 if adds else 1])
    compare(ours, theirs, x, label, start, device=device_of(backend), order=2)


def test_an_edited_helper_is_derived_again():
    scale = [2.0]
    kernel = tw.kernel("... -> ...")(lambda x: x * scale[0])
    x = torch.ones(3, requires_grad=True)
    for scale[0] in (2.0, 5.0):
        assert torch.autograd.grad(kernel(x).sum(), x)[0].tolist() == [scale[0]] * 3


def assembly(x):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


def halving(x):
    while tl.sum(x) > 1:
        x = x / 2
    return x


def bits(x):
    return (x.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)


@pytest.mark.parametrize(
    ("body", "message"), [(assembly, "inline_asm"), (halving, "`while` loop"), (bits, "from bits")]
)
def test_what_has_no_derivative_is_an_error_at_its_line(body, message):
    x = torch.ones(2, 4, requires_grad=True)
    with pytest.raises(tw.Error, match=f"{message}.* has no derivative") as caught:
        tw.kernel("b... [n] -> b... [n]")(body)(x)
    assert "kernel.backward" in caught.value.remedy
    assert (caught.value.spans[0].file, caught.value.spans[0].line) == (
        __file__,
        body.__code__.co_firstlineno + 1,
    )


def test_a_loop_that_overwrites_its_own_store_is_refused():
    @tw.kernel("[t] d, [c] d ->")
    def last(x, y):
        for t in range(tl.size("t")):
            y[0] = x[t]

    with pytest.raises(tw.Error, match="one place in each iteration has no derivative"):
        last(torch.ones(3, 2, requires_grad=True), torch.zeros(1, 2))


def test_the_remedies_work():
    x = torch.ones(2, 4, requires_grad=True)
    tw.kernel("b... [n] -> b... [n]")(lambda x: x * tl.stop_gradient(halving(x)))(
        x
    ).sum().backward()
    kernel = tw.kernel("b... [n] -> b... [n]")(halving)
    kernel.backward(lambda grad: grad * 10)
    kernel(x).sum().backward()
    assert (x.grad == 10.25).all()


@pytest.mark.costly
def test_jagged_axes(backend):
    @tw.kernel("b... m [d], b... [n d], [d] -> b... m [d]")
    def attend(q, k, w):
        return tl.dot(tl.softmax(tl.dot(q * w, tl.trans(k)), axis=-1), k)

    def ours(q, k, w, offsets):
        return attend(tw.Jagged(q, offsets), tw.Jagged(k, offsets), w).values

    def theirs(q, k, w, offsets):
        rows = zip(*(x[:-2].split(offsets.diff().tolist()) for x in (q, k)), strict=True)
        return torch.cat([*((a * w @ b.T).softmax(1) @ b for a, b in rows), q[-2:] * 0])

    arrays = *normal((42, 16), (42, 16), (16,)), torch.tensor([0, 3, 3, 37, 40])
    compare(ours, theirs, *arrays, device=device_of(backend), order=2)


@pytest.mark.costly
@pytest.mark.parametrize("compiler", ["aot_eager", "tilewright"])
def test_torch_compile_traces_both_passes_for_any_sizes(compiler, backend):
    importlib.import_module("tilewright.pytorch")
    torch.compiler.reset()
    norm = new_rms_norm()
    both = tw.kernel("m [n] -> m [n], m")(lambda x: (tl.softmax(x, 1), tl.logsumexp(x, 1)))

    def model(x, w):
        y = norm(x.sin(), w, eps=1e-3)
        norm(y, w, out=y)
        return both(y.flatten(0, 1))[1] + 1

    def theirs(x, w):
        return rms_norm_in_torch(rms_norm_in_torch(x.sin(), w), w).flatten(0, 1).logsumexp(1) + 1

    compiled = torch.compile(model, backend=compiler, fullgraph=True, dynamic=True)
    compare(compiled, theirs, *normal((2, 3, 9), (9,)), device=device_of(backend))
    with torch.compiler.set_stance("fail_on_recompile"):
        compare(compiled, theirs, *normal((4, 8, 300), (300,)), device=device_of(backend))


@pytest.mark.costly
def test_a_wide_layers_logits_go_through_scratch_in_chunks(backend, monkeypatch):
    monkeypatch.setattr("tilewright.passes.differentiate.staging.CHUNK_BYTES", 1)

    @tw.kernel("t [d], [v d], [v], t -> t")
    def loss(x, w, bias, label):
        z = tl.dot(x, tl.trans(w)) + bias
        picked = tl.sum(tl.where(tl.index("v") == label[:, None], z, 0), 1)
        return tl.logsumexp(z, 1) - 0.9 * picked - 0.1 * tl.sum(z, 1) / tl.size("v")

    def theirs(x, w, bias, label):
        return functional.cross_entropy(
            x @ w.T + bias, label, reduction="none", label_smoothing=0.1
        )

    (x, w, bias), label = normal((9, 260), (1700, 260), (1700,)), torch.arange(9) * 200
    compare(loss, theirs, x / 16, w, bias, label, device=device_of(backend), dtype=torch.float32)
    assert [text.count("tile.dot") for text in backward_kernels(loss)].count(2) == 0
    assert (
        math.prod(max(saved_by(loss, x.requires_grad_(), w, bias, label), key=len).shape)
        == w.numel()
    )


@pytest.mark.parametrize(
    ("finish", "reference"),
    [
        (lambda z: tl.max(z, 1), lambda z: z.amax(1)),
        (lambda z: tl.sum(tl.softmax(z, 1) ** 2, 1), lambda z: z.softmax(1).square().sum(1)),
    ],
)
def test_a_chunk_sees_reductions_over_the_whole_axis(finish, reference, backend, monkeypatch):
    monkeypatch.setattr("tilewright.passes.differentiate.staging.CHUNK_BYTES", 1)
    kernel = tw.kernel("t [d], [v d] -> t")(lambda x, w: finish(tl.dot(x, tl.trans(w))))
    x, w = normal((3, 260), (1000, 260))
    options = {"device": device_of(backend), "dtype": torch.float32}
    compare(kernel, lambda x, w: reference(x @ w.T), x / 8, w, **options)


def test_part_of_a_composed_axis_is_not_cut_into_chunks(monkeypatch):
    monkeypatch.setattr("tilewright.passes.differentiate.staging.CHUNK_BYTES", 1)

    @tw.kernel("t [d], [(g v) d], [g] -> t")
    def mixed(x, w, gate):
        return tl.sum(tl.sin(tl.dot(x, tl.trans(tl.sum(w * gate[:, None, None], 0)))), 1)

    def theirs(x, w, gate):
        return (x @ (w[:1000] * gate[0] + w[1000:] * gate[1]).T).sin().sum(1)

    compare(mixed, theirs, *normal((3, 260), (2000, 260), (2,)))


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("how", ["configured", "by PyTorch", "by PyTorch, after the forward"])
def test_a_deterministic_gradient_does_not_depend_on_the_order_of_its_terms(how, dtype, backend):
    lookup = tw.kernel("[c] d, m -> m d")(lambda table, ids: table[ids])
    lookup = lookup.configure(deterministic=how == "configured")
    device, ids = device_of(backend), torch.arange(3000) % 3
    seeds, table = (x.to(device, dtype) for x in normal((3000, 8), (4, 8)))
    seeds[0, 0], found = math.inf, []
    try:
        for order in (torch.arange(3000), torch.arange(3000).flip(0)):
            torch.use_deterministic_algorithms(how == "by PyTorch")
            result = lookup(table.requires_grad_(), ids[order].to(device))
            torch.use_deterministic_algorithms(how != "configured")
            found += torch.autograd.grad(result, table, seeds[order])
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(*found)
    exact = torch.zeros(4, 8, dtype=torch.float64).index_add(0, ids, seeds.cpu().double())
    error = 1e-5 if dtype == torch.float32 else 1e-12
    torch.testing.assert_close(found[0].cpu().double(), exact, rtol=0, atol=error)
