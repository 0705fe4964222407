"""Operations in einx notation, such as `ein.sum("a [b]", x)`. Each is a whole-axis kernel.

An operation takes an expression, its arrays, and by keyword any sizes that the shapes leave open.
`out=` and `out_dtype=` are as for any kernel, and `graph=True` gives the program as text instead.
"""

from tilewright.ein import _bodies, _calls, _indexing, _sources
from tilewright.ein._calls import Function as _Function
from tilewright.ein._shapes import matches, solve_axes, solve_shapes


def _reduction(name: str, what: str) -> _Function:
    doc = f"{what} over the axes in brackets. With `keepdims`, each bracket leaves an axis of 1."
    body = _bodies.REDUCTIONS[name]
    keeping = _calls.operation(name, _sources.KeepingReduction, body, doc)
    return _calls.operation(name, _sources.Reduction, body, doc, keeping)


def _elementwise(name: str, what: str) -> _Function:
    doc = f"{what}, element by element. An input is repeated along the axes that it lacks."
    return _calls.operation(name, _sources.Elementwise, _bodies.ELEMENTWISE[name], doc)


def _along(name: str, what: str, source: type[_sources.Operation]) -> _Function:
    doc = f"{what} along the axes in brackets."
    return _calls.operation(name, source, _bodies.ALONG_AXES[name], doc)


def _search(name: str, what: str) -> _Function:
    doc = f"Where the first {what} is: a coordinate for each axis in brackets."
    return _calls.operation(name, _sources.Search, _bodies.SEARCHES[name], doc)


def _update(name: str, what: str, source: type[_sources.Operation]) -> _Function:
    doc = f"A copy of the first array, with the last {what} the coordinates that the others hold."
    return _calls.operation(name, source, _bodies.update_at, doc)


id = rearrange = _calls.operation(
    "id", _sources.Identity, _bodies.identity, "Reorder, regroup, repeat, split or join axes."
)
dot = _calls.cached("dot", _calls.compile_dot, "Sum products over the axes in brackets.")

sum = _reduction("sum", "The sum")
mean = _reduction("mean", "The mean")
var = _reduction("var", "The variance")
std = _reduction("std", "The standard deviation")
prod = _reduction("prod", "The product")
count_nonzero = _reduction("count_nonzero", "How many elements are not zero")
any = _reduction("any", "Whether any element is not zero")
all = _reduction("all", "Whether no element is zero")
max = _reduction("max", "The maximum")
min = _reduction("min", "The minimum")
logsumexp = _reduction("logsumexp", "`log(sum(exp(x)))`")

add = _elementwise("add", "The sum of any number of arrays")
subtract = _elementwise("subtract", "`x - y`")
multiply = _elementwise("multiply", "The product of any number of arrays")
true_divide = _elementwise("true_divide", "`x / y`")
floor_divide = _elementwise("floor_divide", "`x // y`")
divide = _elementwise("divide", "`x / y`")
logical_and = _elementwise("logical_and", "Whether no array is zero")
logical_or = _elementwise("logical_or", "Whether any array is not zero")
where = _elementwise("where", "`x if mask else y`")
maximum = _elementwise("maximum", "The largest of any number of arrays")
minimum = _elementwise("minimum", "The smallest of any number of arrays")
less = _elementwise("less", "`x < y`")
less_equal = _elementwise("less_equal", "`x <= y`")
greater = _elementwise("greater", "`x > y`")
greater_equal = _elementwise("greater_equal", "`x >= y`")
equal = _elementwise("equal", "`x == y`")
not_equal = _elementwise("not_equal", "`x != y`")
logaddexp = _elementwise("logaddexp", "`log(exp(x) + exp(y) + ...)`")

softmax = _along("softmax", "The softmax", _sources.AlongAxes)
log_softmax = _along("log_softmax", "The logarithm of the softmax", _sources.AlongAxes)
sort = _along("sort", "Sort", _sources.Sort)
argsort = _along("argsort", "The positions that sort an array", _sources.Sort)
flip = _along("flip", "Reverse the elements", _sources.AlongAxes)
roll = _along("roll", "Rotate the elements by `shift`", _sources.AlongAxes)

argmax = _search("argmax", "maximum")
argmin = _search("argmin", "minimum")

get_at = _calls.operation(
    "get_at",
    _indexing.Get,
    _bodies.get_at,
    "The elements of the first array at the coordinates that the others hold.",
)
set_at = _update("set_at", "written at", _indexing.Set)
add_at = _update("add_at", "added at", _indexing.Add)
subtract_at = _update("subtract_at", "subtracted at", _indexing.Subtract)

__all__ = [
    "add",
    "add_at",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "count_nonzero",
    "divide",
    "dot",
    "equal",
    "flip",
    "floor_divide",
    "get_at",
    "greater",
    "greater_equal",
    "id",
    "less",
    "less_equal",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_or",
    "logsumexp",
    "matches",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "not_equal",
    "prod",
    "rearrange",
    "roll",
    "set_at",
    "softmax",
    "solve_axes",
    "solve_shapes",
    "sort",
    "std",
    "subtract",
    "subtract_at",
    "sum",
    "true_divide",
    "var",
    "where",
]
