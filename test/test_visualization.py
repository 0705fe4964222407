"""The pictures are read back from their figures, so no test depends on pixels."""

import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.visualization import visualize, visualize_arrangement, visualize_program

pytest.importorskip("matplotlib")

READ, WRITTEN, BOTH = 1, 2, 3


def panels(drawing):
    """What each cell of each array shows, by the array's name."""
    axes = [axes for axes in drawing.figure.axes if axes.images]
    return {a.get_title().partition(" ")[0]: np.asarray(a.images[0].get_array()) for a in axes}


def marked(shape, index, kind):
    cells = np.zeros(shape, int)
    cells[index] = kind
    return cells


@pytest.fixture(scope="module")
def matmul():
    with tw.Builder("matmul") as b:
        x, y, out = (b.array(name, list(name), tw.float32) for name in ("mk", "kn", "mn"))
        out.store(tl.dot(x.load(), y.load()))
    return b.kernel.configure(m=4, n=2, k=4)


@pytest.mark.costly
def test_cells_show_their_source_offsets_in_their_tiles():
    axes = visualize(tw.Tensor(shape=(3, 4)).tile((2, 2))).figure.axes[0]
    labels = sorted((*reversed(text.get_position()), int(text.get_text())) for text in axes.texts)
    assert [offset for _, _, offset in labels] == list(range(12))
    boxes, data, outside = (collection.get_paths() for collection in axes.collections)
    held = [[n for y, x, n in labels if box.contains_point((x, y))] for box in boxes]
    assert held == [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9], [10, 11]]
    assert (len(data), len(outside)) == (12, 4)


def test_each_level_has_its_boxes():
    axes = visualize(tw.Tensor(shape=(12,)).tile((2,)).tile((3,))).figure.axes[0]
    assert [len(collection.get_paths()) for collection in axes.collections] == [2, 6, 12, 0]


def test_files_and_notebooks(tmp_path):
    drawing = visualize(tw.Tensor(shape=(5,)).tile((2,)), "red", tmp_path / "tiles.png")
    drawing.save(tmp_path / "tiles.svg")
    assert (tmp_path / "tiles.png").read_bytes().startswith(b"\x89PNG")
    assert ET.parse(tmp_path / "tiles.svg").getroot().tag.endswith("svg")
    assert drawing._repr_png_().startswith(b"\x89PNG")
    for path in (tmp_path / "missing" / "tiles.png", tmp_path / "tiles.unknown"):
        with pytest.raises(tw.Error, match="cannot write"):
            drawing.save(path)


def test_an_arrangement():
    def arrangement(x, scale):
        return x.tile((2, 2), dilation=(1, 2)), scale

    tensors = tw.Tensor(shape=(4, 5), name="$x^$"), tw.Tensor(0)
    drawing = visualize_arrangement(arrangement, tensors, program=(1, 1))
    np.testing.assert_array_equal(panels(drawing)["$x^$"], marked((4, 5), np.s_[2:, 2::2], READ))
    assert drawing._repr_png_()


@pytest.mark.parametrize("program", [(1, 2), 5])
def test_a_program_of_a_whole_axis_kernel(matmul, program):
    x, out = np.ones((9, 6), np.float32).T, np.zeros((6, 5), np.float32)
    found = panels(visualize_program(matmul, program, x, tw.spec((9, 5), tw.float32), mn=out))
    np.testing.assert_array_equal(found["mk"], marked((6, 9), np.s_[4:], READ))
    np.testing.assert_array_equal(found["kn"], marked((9, 5), np.s_[:, 4:], READ))
    np.testing.assert_array_equal(found["mn"], marked((6, 5), np.s_[4:, 4:], WRITTEN))
    assert not out.any()


def test_accesses_that_depend_on_data():
    with tw.Builder() as b:
        at, counts = b.array("at", [None], tw.int32).tile([2]), b.array("counts", [None], tw.int32)
        with b.grid(*at.shape) as (i,):
            tl.atomic_add(counts[at[i].load()], 1)
    found = panels(visualize_program(b.kernel, 1, np.int32([0, 1, 4, 2]), tw.spec(5, tw.int32)))
    assert found["at"].tolist() == [[0, 0, READ, READ]]
    assert found["counts"].tolist() == [[0, 0, BOTH, 0, BOTH]]


@pytest.mark.costly
def test_a_program_whose_first_variant_fails_a_guard():
    @tw.kernel("m [d], [n d] -> m")
    def log_sum(x, y, *, scale):
        return tl.logsumexp(tl.dot(x, tl.trans(y)) * scale, axis=-1)

    x, kernel = np.ones((32, 16), np.float32), log_sum.configure(m=16, n=16, splits=1)
    found = panels(visualize_program(kernel, 1, x, x.copy(), scale=-2.0))
    np.testing.assert_array_equal(found["x"], marked(x.shape, np.s_[16:], READ))


def test_a_thin_footprint_shows_in_a_large_array(matmul):
    specs = [tw.spec(shape, tw.float32) for shape in [(3000, 4), (4, 3000), (3000, 3000)]]
    written = panels(visualize_program(matmul, (749, 0), *specs))["mn"]
    assert np.argwhere(written).tolist() == [[len(written) - 1, 0]]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: visualize(np.zeros(3)), "expected a tw.Tensor"),
        (lambda: visualize(tw.Tensor(1).tile((2,))), "depends on"),
        (lambda: visualize(tw.Tensor(shape=(1000, 1000))), "cannot draw"),
        (lambda: visualize(tw.Tensor(shape=(0,))), "cannot draw"),
        (lambda: visualize(tw.Tensor(shape=(2,)), color="plaid"), "not a colour"),
        (lambda: visualize_program(print, 0), "expected a kernel"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises(tw.Error, match=message) as raised:
        draw()
    assert raised.value.spans[0].file == __file__


@pytest.mark.parametrize("program", [2, -1, (0, 2), (0,), "first", 0.5])
def test_a_program_that_does_not_exist(matmul, program):
    with pytest.raises(tw.Error, match=r"has no program|a program is an integer"):
        visualize_program(matmul, program, *[tw.spec((4, 4), tw.float32)] * 3)


@pytest.mark.costly
def test_matplotlib_is_needed_only_to_draw():
    code = """if True:
        import sys
        sys.modules["matplotlib"] = None
        import tilewright as tw, tilewright.visualization
        tilewright.visualization.visualize(tw.Tensor(shape=(2,)))"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "drawing needs matplotlib" in result.stderr
