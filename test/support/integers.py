"""Random integer arithmetic as IR, and what it gives for every input, without the interpreter."""

import operator

import numpy as np

from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.types import element_of, shape_of


def signed(x, bits):
    return x if bits == 64 else (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def wrapped(x, bits):
    """As ranges read it: signed, but an i1 is 0 or 1."""
    return x % 2 if bits == 1 else signed(x, bits)


def _toward_zero(a, b):
    return abs(a) // abs(b) * np.sign(a) * np.sign(b)


BINARY = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.floordivsi": operator.floordiv,
    "arith.divsi": _toward_zero,
    "arith.remsi": lambda a, b: a - _toward_zero(a, b) * b,
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}
PREDICATES = "eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"


def binary(name, a, b, bits):
    """The result, and where there is one: a quotient must exist and fit."""
    a, b = (x % 2**bits if name.endswith("ui") else signed(x, bits) for x in (a, b))
    is_defined = np.ones(np.broadcast(a, b).shape, bool)
    if "div" in name or "rem" in name:
        is_defined = (b != 0) & ((a != -(2 ** (bits - 1))) | (b != -1))
        b = np.where(is_defined, b, 1)
    return wrapped(BINARY[name](a, b), bits), is_defined


def evaluate(function, arguments):
    """Each value of `function`, with the inputs along a first axis, and the inputs that count."""
    values, count = dict(zip(function.arguments, arguments, strict=True)), len(arguments[0])
    counts = np.ones(count, bool)
    for op in list(function.entry_block.operations)[:-1]:
        operands, shape = [values[operand] for operand in op.operands], shape_of(op.result.type)
        bits = element_of(op.result.type).width
        if op.name in BINARY:
            result, is_defined = binary(op.name, *operands, bits)
            counts &= is_defined.reshape(count, -1).all(1)
        else:
            result = wrapped(_other(op, operands, shape), bits)
        values[op.result] = np.broadcast_to(result, (count, *shape))
    return values, counts


def _other(op, operands, shape):
    bits = element_of(op.operands[0].type).width if operands else None
    match op.name, *operands:
        case ["arith.constant"]:
            return int(constant_value(op.result))
        case ["tile.iota"]:
            return np.arange(shape[0])
        case "arith.cmpi", a, b:
            name = PREDICATES[op.predicate.value]
            a, b = (x % 2**bits if name[0] == "u" else signed(x, bits) for x in (a, b))
            return getattr(operator, name[-2:])(a, b).astype(int)
        case "arith.select", condition, a, b:
            return np.where(condition, a, b)
        case "arith.extsi" | "arith.trunci", a:
            return signed(a, bits)
        case "arith.shrsi", a, b:
            return a >> b
        case "arith.shrui", a, b:
            return a % 2**bits >> b
        case "arith.extui", a:
            return a % 2**bits
        case "tile.reduce", a:
            return BINARY[f"arith.{get_attribute(op, 'combiner')}"].reduce(a, 1)
        case "tile.reshape", a:
            return a.reshape(-1, *shape)
        case "tile.transpose", a:
            return a.transpose(0, *(axis + 1 for axis in get_attribute(op, "order")))
        case "tile.broadcast", a:
            axes = get_attribute(op, "axes")
            return np.expand_dims(a, [n + 1 for n in range(len(shape)) if n not in axes])
    raise NotImplementedError(op.name)


class Arithmetic:
    """A function of two i8s that returns all it computes, with the patterns that rules look for."""

    def __init__(self, choose, length):
        self._choose, self._lines = choose, []
        self._types = {"%a": ((), 8), "%b": ((), 8)}
        elements = self._emit("arith.trunci", [self._emit("tile.iota", [], (8,), 64)], (8,), 8)
        self._emit("tile.reshape", [elements], (2, 2, 2), 8)
        steps = [self._binary] * 3 + [self._division, self._move] * 2
        steps += [self._comparison, self._choice, self._cast, self._shift]
        for _ in range(length):
            usable = [
                v for v, (shape, bits) in self._types.items() if bits < 64 and {*shape} <= {2}
            ]
            choose.choice(steps)(choose.choice([*usable, "%a", "%b"]))
        self._end_of_a_range()

    def __str__(self):
        types = ", ".join(map(self._type, self._types))
        head = f"func.func @f(%a: i8, %b: i8) -> ({types}) attributes {{tile.masked}} {{"
        return "\n".join([head, *self._lines, f"return {', '.join(self._types)} : {types}", "}"])

    def _type(self, value):
        shape, bits = self._types[value]
        return f"tensor<{'x'.join(map(str, shape))}xi{bits}>" if shape else f"i{bits}"

    def _emit(self, name, operands, shape, bits, attributes=""):
        self._types[result := f"%v{len(self._types)}"] = shape, bits
        types = f"({', '.join(map(self._type, operands))}) -> {self._type(result)}"
        attributes = attributes.replace("TYPE", self._type(result))
        self._lines.append(f'{result} = "{name}"({", ".join(operands)}) {{{attributes}}} : {types}')
        return result

    def _operand(self, shape, bits):
        known = [value for value, type in self._types.items() if type == (shape, bits)]
        if known and self._choose.random() < 0.6:
            return self._choose.choice(known)
        return self._constant([-128, -3, -1, 0, 1, 2, 2, 3, 4, 8, 64, 127], shape, bits)

    def _constant(self, numbers, shape, bits):
        number = wrapped(self._choose.choice(numbers), bits)
        value = f"value = {f'dense<{number}>' if shape else number} : TYPE"
        return self._emit("arith.constant", [], shape, bits, value)

    def _pair(self, a):
        return self._choose.sample([a, self._operand(*self._types[a])], 2)

    def _binary(self, a):
        is_bool = self._types[a][1] == 1
        name = self._choose.choice(list(BINARY)[-5:] if is_bool else list(BINARY))
        self._emit(name, self._pair(a), *self._types[a])

    def _division(self, a):
        """`a * b / b` or `a - a / b * b`, at times with another `b`."""
        type, choose = self._types[a], self._choose
        if type[1] == 1:
            return
        b = self._operand(*type) if choose.random() < 0.5 else self._constant([2, 3, 4], *type)
        name = choose.choice(["arith.divsi", "arith.floordivsi"])
        again = choose.choice([b, b, self._operand(*type)])
        if choose.random() < 0.5:
            self._emit(
                name, [self._emit("arith.muli", choose.sample([a, b], 2), *type), again], *type
            )
        else:
            factors = choose.sample([self._emit(name, [a, b], *type), again], 2)
            self._emit("arith.subi", [a, self._emit("arith.muli", factors, *type)], *type)

    def _shift(self, a):
        if (type := self._types[a])[1] > 1:
            count = self._emit(
                "arith.andi", [self._operand(*type), self._constant([7], *type)], *type
            )
            self._emit(self._choose.choice(["arith.shrsi", "arith.shrui"]), [a, count], *type)

    def _end_of_a_range(self):
        """The least or the greatest of `start + iota`, which at times wraps."""
        terms = [self._emit("arith.extsi", ["%a"], (), 32), self._constant([0, 2**31 - 8], (), 32)]
        start = self._emit("arith.addi", terms, (), 32)
        spread = self._emit("tile.broadcast", [start], (4,), 32, "axes = []")
        terms = self._choose.sample([spread, self._emit("tile.iota", [], (4,), 32)], 2)
        attributes = f'axis = 0, combiner = "{self._choose.choice(["minsi", "maxsi"])}"'
        self._emit("tile.reduce", [self._emit("arith.addi", terms, (4,), 32)], (), 32, attributes)

    def _comparison(self, a):
        predicate = f"predicate = {self._choose.randrange(len(PREDICATES))}"
        self._emit("arith.cmpi", self._pair(a), self._types[a][0], 1, predicate)

    def _choice(self, a):
        condition = self._operand(self._types[a][0], 1)
        self._emit("arith.select", [condition, *self._pair(a)], *self._types[a])

    def _cast(self, a):
        shape, bits = self._types[a]
        wanted = self._choose.choice([n for n in (1, 8, 16) if n != bits])
        names = ["arith.trunci"] if wanted < bits else ["arith.extsi", "arith.extui"]
        self._emit(self._choose.choice(names), [a], shape, wanted)

    def _move(self, a):
        (shape, bits), choose = self._types[a], self._choose
        name = choose.choice(["broadcast", "transpose", "reshape"] if shape else ["broadcast"])
        for _ in range(choose.randint(1, 2)):
            order, attributes = choose.sample(range(len(shape)), len(shape)), ""
            if name == "broadcast":
                rank, shape = len(shape), (2,) * choose.randint(max(len(shape), 1), 3)
                attributes = f"axes = {sorted(choose.sample(range(len(shape)), rank))}"
            elif name == "transpose":
                attributes = f"order = {order}"
            else:
                a = self._emit("tile.reshape", [a], (2 ** len(shape),), bits)
            a = self._emit(f"tile.{name}", [a], shape, bits, attributes)
        if name == "broadcast":  # Elements that differ tell one order of the axes from another.
            elements = self._emit(
                "arith.trunci", [self._emit("tile.iota", [], (2,), 64)], (2,), bits
            )
            axes = f"axes = [{choose.randrange(len(shape))}]"
            spread = self._emit("tile.broadcast", [elements], shape, bits, axes)
            self._emit("arith.addi", [a, spread], shape, bits)
