"""An argument of the wrong kind is refused by its name, at the caller's line."""

import inspect

import pytest
import torch
from torch import ones

import tilewright as tw
from tilewright import ops

MATRIX, IMAGE, VECTOR, CLASSES = ones(4, 4), ones(1, 4, 4, 4), ones(4), torch.arange(4)
BYTES = MATRIX.to(torch.float8_e4m3fn)
IMAGES = {1: IMAGE[..., 0], 2: IMAGE, 3: IMAGE[..., None]}
CALLS = {
    "add": (MATRIX, MATRIX),
    "addmm": (MATRIX, MATRIX, MATRIX),
    **{f"{kind}_pool{rank}d": (x, 1) for kind in ("avg", "max") for rank, x in IMAGES.items()},
    "bmm": (IMAGE[0], IMAGE[0]),
    **{f"conv{rank}d": (x, x, ones(1)) for rank, x in IMAGES.items()},
    "cross_entropy": (MATRIX, CLASSES, VECTOR),
    "dropout": (MATRIX,),
    "gelu": (MATRIX,),
    "layer_norm": (MATRIX, 4, VECTOR, VECTOR),
    "linear": (MATRIX, MATRIX, VECTOR),
    "log_softmax": (MATRIX, 1),
    "mm": (MATRIX, MATRIX),
    "rms_norm": (MATRIX, 4, VECTOR),
    "rotary_embedding": (MATRIX, ones(2), ones(2)),
    "scaled_dot_product_attention": (IMAGE, IMAGE, IMAGE, MATRIX),
    "scaled_mm": (BYTES, BYTES, ones(1), ones(1), VECTOR),
    "silu": (MATRIX,),
    "softmax": (MATRIX, 1),
    "sum": (MATRIX,),
    "swiglu": (MATRIX, MATRIX),
}
TAKE_INTEGERS = {"add", "addmm", "bmm", "linear", "mm", "scaled_mm", "sum"}
TAKE_INTEGERS |= {f"{name}{rank}d" for name in ("conv", "max_pool") for rank in IMAGES}


def refuses(message, op, *args, **kwargs):
    with pytest.raises(tw.Error, match=message) as caught:
        op(*args, **kwargs)
    assert [span.file for span in caught.value.spans] == [__file__]


@pytest.mark.parametrize("name", ops.__all__)
def test_what_is_no_array_or_no_number_is_refused(name):
    op = getattr(ops, name)
    call = inspect.signature(op).bind(*CALLS[name])
    for key in (key for key, value in call.arguments.items() if torch.is_tensor(value)):
        wrong = [[1.0], "a", *([] if key == "other" else [2.5])]
        wrong += [] if call.signature.parameters[key].default is None else [None]
        for value in wrong:
            refuses(f"'{key}' of ops.{name} must be an array", op, **call.arguments | {key: value})
    for key, parameter in call.signature.parameters.items():
        if parameter.annotation in (int, float, int | None, float | None):
            refuses(f"'{key}' of ops.{name} must be a", op, **call.arguments | {key: "a"})


def test_dropout_checks_its_input_when_it_drops_nothing():
    refuses("'input' of ops.dropout must be an array, not None", ops.dropout, None, training=False)


@pytest.mark.parametrize("op", [ops.linear, ops.mm, ops.add])
def test_a_jagged_array_is_refused(op):
    x = tw.Jagged(ones(5, 4), torch.tensor([0, 2, 5]))
    for form in (x, x.to_nested()):
        refuses(f"'input' of ops.{op.__name__} cannot be jagged", op, form, MATRIX)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - TAKE_INTEGERS))
def test_integers_are_refused_where_the_result_would_be_cut(name):
    first, *rest = CALLS[name]
    refuses("must hold floats, not int32", getattr(ops, name), first.int(), *rest)
