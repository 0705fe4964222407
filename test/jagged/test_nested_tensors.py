"""Jagged arrays under PyTorch: nested tensors, gradients, torch.compile and CUDA graphs."""

import pytest

import tilewright as tw
from support.jagged_rows import rows_of
from tilewright import ein, jagged

torch = pytest.importorskip("torch")
aten = torch.ops.aten
LENGTHS = [3, 0, 20, 1, 7]


@pytest.fixture
def device(backend):
    torch.manual_seed(0)
    return "cuda" if backend.is_gpu else "cpu"


def random(device, *shape):
    return torch.randn(shape, device=device, requires_grad=True)


def packed(device, *shape):
    offsets = torch.tensor([0, *LENGTHS], device=device).cumsum(0)
    return tw.Jagged(random(device, sum(LENGTHS), *shape), offsets)


def with_gaps(device, *shape):
    starts, lengths = (torch.tensor(v, device=device) for v in ([2, 6, 6, 30, 33], LENGTHS))
    return tw.Jagged(random(device, 45, *shape), starts, lengths)


@torch.no_grad()
def test_nested_tensors_go_in_and_out_with_no_copy(device):
    rows = [torch.randn(n, 2, 4, device=device) for n in LENGTHS]
    nested = torch.nested.nested_tensor(rows, layout=torch.jagged)
    x = tw.Jagged(nested)
    assert x.values.data_ptr() == x.to_nested().values().data_ptr() == nested.values().data_ptr()
    for result, dim in (
        (jagged.softmax(nested), 0),
        (ein.softmax("b [n] h d", nested), 0),
        (ein.softmax("b h n [d]", nested.transpose(1, 2)).transpose(1, 2), 2),
    ):
        assert result.shape == nested.shape
        torch.testing.assert_close(result.unbind(), tuple(row.softmax(dim) for row in rows))
    gapped = with_gaps(device, 2)
    torch.testing.assert_close(list(gapped.to_nested().unbind()), rows_of(gapped))
    sums = torch.stack([row.sum(0) for row in rows_of(gapped)])
    torch.testing.assert_close(jagged.sum(gapped.to_nested()), sums)


def padded(row, length):
    return torch.nn.functional.pad(row[:length], (0, 0, 0, length - len(row[:length])), value=2)


CASES = {
    "to_padded": (lambda x: jagged.to_padded(x, 5, 2), lambda x: padded(x, 5), []),
    "softmax": (jagged.softmax, lambda x: x.softmax(0), []),
    "sum": (jagged.sum, lambda x: x.sum(0), []),
    "mean": (lambda x: jagged.mean(x)[2:], None, []),
    "add": (jagged.add, lambda x, y: x + y[: len(x)], [(5, 20, 4)]),
    "subtract": (lambda x, y: y - x, lambda x, y: y - x, ["jagged"]),
    "subtract from dense": (lambda x, y: y - x, lambda x, y: y - x, [(5, 1, 1)]),
    "multiply": (jagged.multiply, torch.mul, [(5, 1, 4)]),
    "divide": (lambda x, y: x / (y * y + 1), lambda x, y: x / (y * y + 1), ["column"]),
    "maximum": (jagged.maximum, torch.maximum, [(5, 1, 1)]),
    "minimum": (lambda x: jagged.minimum(x, x), lambda x: torch.minimum(x, x), []),
    "by dense": (jagged.matmul, torch.matmul, [(5, 4, 6)]),
    "by jagged": (jagged.matmul, lambda x, y: x.T @ y, ["jagged"]),
}


@pytest.mark.costly
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_a_loop_over_the_rows(device, name):
    ours, theirs, kinds = CASES[name]
    widths = {"jagged": 4, "column": 1}
    operands = [with_gaps(device, 4)]
    operands += [packed(device, widths[k]) if k in widths else random(device, *k) for k in kinds]

    def rows(x):
        return rows_of(x) if isinstance(x, tw.Jagged) else list(x)

    found = rows(ours(*operands))
    if theirs is None:
        expected = [row.mean(0) for row in rows(operands[0])[2:]]
    else:
        expected = [*map(theirs, *map(rows, operands))]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    leaves = [x.values if isinstance(x, tw.Jagged) else x for x in operands]
    seeds = [*map(torch.randn_like, expected)]
    gradients = [torch.autograd.grad(results, leaves, seeds) for results in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_gradients_of_from_padded_and_of_shared_operands(device):
    dense, weight, bias = random(device, 5, 6, 4), random(device, 4, 4), random(device, 4)
    x = jagged.from_padded(dense, packed(device).offsets)
    found = (x @ weight + bias).values
    rows = [
        torch.cat([row, row.new_zeros(20, 4)])[:n] for row, n in zip(dense, LENGTHS, strict=True)
    ]
    expected = torch.cat(rows) @ weight + bias
    gradients = [
        torch.autograd.grad(y.square().sum(), (dense, weight, bias)) for y in (found, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_autograd_notices_changed_offsets(device):
    x = packed(device, 2)
    result = jagged.softmax(x).values.sum()
    x.offsets[1] = 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.backward()


def test_an_inverse_follows_the_version_of_its_offsets(device):
    offsets = torch.tensor([0, 1, 3], device=device)
    first, second = (jagged.inverse_offsets(offsets, 3, trust_version=True) for _ in range(2))
    assert first is second
    offsets[1] = 2
    assert jagged.inverse_offsets(offsets, 3, trust_version=True).tolist() == [0, 0, 1]
    offsets.data[1] = 3
    assert jagged.inverse_offsets(offsets, 3).tolist() == [0, 0, 0]


def test_an_explicit_check_finds_wrong_offsets(device):
    x = packed(device)
    assert x.check() is x
    x.offsets[2] = 99
    with pytest.raises(tw.Error, match="offset 2 is 99, but must lie between 0 and 31"):
        x.check()


@torch.no_grad()
def test_the_backend_fuses_the_two_aten_ops(device):
    from tilewright.pytorch import reports

    def add(values, offsets, dense):
        whole = aten._jagged_to_padded_dense_forward(values, [offsets], [20], 1.0) + dense
        return aten._padded_dense_to_jagged_forward(whole, [offsets], len(values))

    x, dense = packed(device, 4), random(device, 5, 20, 4)
    found = torch.compile(add, backend="tilewright", fullgraph=True)(x.values, x.offsets, dense)
    torch.testing.assert_close(found, add(x.values, x.offsets, dense))
    assert (reports()[-1].launches, reports()[-1].in_pytorch) == (1, {})


@torch.no_grad()
@pytest.mark.filterwarnings("error:Dynamo does not know how to trace")
def test_a_compiled_function_sees_each_new_jagged_array(device):
    function = torch.compile(lambda x: ein.sum("b [n] d", x + x) * 2, backend="eager")
    for x in (packed(device, 2), packed(device, 2)):
        torch.testing.assert_close(function(x), torch.stack([4 * r.sum(0) for r in rows_of(x)]))


@pytest.mark.costly
@torch.no_grad()
def test_thousands_of_skewed_rows_and_a_very_long_one(device):
    batch, longest = (3000, 60_000) if device == "cuda" else (40, 1500)
    lengths = (200 * torch.rand(batch) ** 4).long()
    lengths[batch // 3] = longest
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int().to(device)
    x, bias = tw.Jagged(random(device, int(offsets[-1]), 24), offsets), random(device, batch, 1, 24)
    rows, weights = rows_of(x), random(device, batch, 24, 16)
    back = jagged.from_padded(jagged.to_padded(x, 100), offsets)
    for found, expected in (
        (x + bias, map(torch.add, rows, bias)),
        (x @ weights, map(torch.matmul, rows, weights)),
        (jagged.softmax(x) * longest, (row.softmax(0) * longest for row in rows)),
        (back, (torch.cat([row[:100], 0 * row[100:]]) for row in rows)),
    ):
        torch.testing.assert_close(found.values, torch.cat([*expected]), rtol=1e-4, atol=1e-4)
    sums = torch.stack([row.double().sum(0) for row in rows]).float()
    for found in (jagged.sum(x), ein.sum("b [n] d", x)):
        torch.testing.assert_close(found, sums, rtol=1e-4, atol=1e-2)


@torch.no_grad()
def test_a_cuda_graph_follows_the_offsets(gpu):
    x, dense = packed("cuda", 8), random("cuda", 5, 31, 8)

    def work():
        y = jagged.from_padded(jagged.to_padded(jagged.softmax(x + dense), 31), x.offsets, 31)
        return y.values, jagged.sum(x), jagged.inverse_offsets(x.offsets, 31)

    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        values, sums, inverse = work()
    x.offsets.copy_(torch.tensor([0, 0, 28, 29, 29, 31]))
    graph.replay()
    rows = rows_of(x)
    expected = [(row + own[: len(row)]).softmax(0) for row, own in zip(rows, dense, strict=True)]
    torch.testing.assert_close(values, torch.cat(expected))
    torch.testing.assert_close(sums, torch.stack([row.sum(0) for row in rows]))
    assert inverse.tolist() == [1] * 28 + [2, 4, 4]
