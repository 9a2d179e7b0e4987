"""Statements on single numbers. Each is made once, in the outermost loop that has its operands.

Every read and write goes through `Code._inside`, which clamps any index that is not known to be in its array. So
whatever is written with this, from whatever function, stays in bounds.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

INDEX, FLAG = np.dtype(np.int32), np.dtype(bool)
# The entries of an array, for all lanes, can be counted in 32 bits.
MOST_ENTRIES = 2**26
# Compiling takes about a second for each thousand.
_MOST_STATEMENTS = 30_000
_ANY_INDEX = (-(2**31), 2**31 - 1)


class UntranslatableError(Exception):
    """What a function does that has no translation, as words that follow its name."""


def type_name(kind: np.dtype) -> str:
    """A flag is as wide as most numbers, so that it shares their vectors."""
    return {"bool": "int32_t", "float32": "float", "float64": "double"}.get(kind.name, f"{kind.name}_t")


@dataclass(eq=False)
class Scope:
    """The function's body, or a loop's: over `count` values of its counter, or until its `test` fails."""

    parent: "Scope | None"
    count: int | None = None
    counter: Any = None
    test: "Statement | None" = None
    body: "list[Statement | Scope]" = field(default_factory=list)
    made: "dict[Any, Scalar]" = field(default_factory=dict)

    @property
    def depth(self) -> int:
        return 0 if self.parent is None else self.parent.depth + 1


@dataclass(eq=False)
class Scalar:
    """A number, which `varies` if it may differ between lanes. An integer lies within its `span`."""

    name: str
    kind: np.dtype
    scope: Scope
    varies: bool = False
    span: tuple[int, int] = _ANY_INDEX
    statement: "Statement | None" = None

    @property
    def fixed(self) -> int | None:
        return self.span[0] if self.span[0] == self.span[1] else None


@dataclass(eq=False)
class Array:
    """Entries of the function's own, or `values` that never change, or the caller's.

    Attributes:
        access: For the caller's, the C++ of entry {0} in lane `lane`.
        shared_access: A quicker one for an index that all lanes share, if there is one.
        is_scattered: Whether the lanes' entries lie apart even at such an index.
    """

    name: str
    kind: np.dtype
    size: int
    access: str = ""
    shared_access: str = ""
    is_scattered: bool = False
    values: list[Scalar] | None = None
    stores: "list[Statement]" = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 0 < self.size <= MOST_ENTRIES:
            raise UntranslatableError(f"has an array of {self.size:,} entries")


@dataclass(eq=False)
class Statement:
    """target = template(operands); or a read of array[operands[0]]; or without a target, a write of operands[1] there.

    One that `is_serial` has no vector instruction.
    """

    scope: Scope
    target: Scalar | None
    template: str
    operands: tuple[Scalar, ...]
    array: Array | None = None
    is_serial: bool = False


class Code:
    """A function in the making. `scope` is where statements with effects go."""

    def __init__(self) -> None:
        self.root = self.scope = Scope(None)
        self._numbers = itertools.count()

    def literal(self, value: Any, kind: np.dtype = INDEX) -> Scalar:
        number = np.asarray(value, kind).item()
        if kind.kind != "f":
            # C++ has no literal for the most negative integer.
            text = f"{int(number)}ull" if number >= 0 else f"{number + 1}ll - 1"
        elif math.isfinite(number):
            text = number.hex()
        else:
            text = f"from_bits<double>({np.float64(number).view(np.uint64)}ull)"
        name, span = f"{type_name(kind)}({text})", _ANY_INDEX if kind.kind == "f" else (int(number),) * 2
        return self.root.made.setdefault((name, kind), Scalar(name, kind, self.root, span=span))

    def compute(
        self, template: str, kind: np.dtype, *operands: Scalar, span: Any = _ANY_INDEX, is_serial: bool = False
    ) -> Scalar:
        """An expression without effects, which must be defined for all operands: it may be moved out of a loop."""
        scope, key = _innermost(*(each.scope for each in operands)), (template, kind, operands)
        if key not in scope.made:
            scope.made[key] = self._assigned(
                Statement(scope, None, template, operands, is_serial=is_serial), kind, span
            )
        return scope.made[key]

    def array(self, kind: np.dtype, size: int, values: list[Scalar] | None = None) -> Array:
        return Array(self._name("a"), kind, size, values=values)

    def load(self, array: Array, index: Scalar, steady_in: Scope | None = None) -> Scalar:
        """An entry as it is now. While the scope that the array is `steady_in` lasts, a read is like an expression."""
        index = self._inside(array, index)
        if steady_in is None:
            return self._assigned(Statement(self.scope, None, "", (index,), array), array.kind)
        scope, key = _innermost(steady_in, index.scope), (array, steady_in, index)
        if key not in scope.made:
            scope.made[key] = self._assigned(Statement(scope, None, "", (index,), array), array.kind)
        return scope.made[key]

    def store(self, array: Array, index: Scalar, value: Scalar) -> None:
        statement = Statement(
            self.scope, None, "", (self._inside(array, index), value), array, index.varies or array.is_scattered
        )
        array.stores.append(statement)
        self.scope.body.append(statement)

    @contextlib.contextmanager
    def loop(self, count: int | None = None) -> Iterator[Scalar]:
        """Gives the counter. A loop with no `count` needs a call of `go_on_while`."""
        outer, self.scope = self.scope, Scope(self.scope, count)
        span = _ANY_INDEX if count is None else (0, count - 1)
        self.scope.counter = Scalar(self._name("i"), INDEX, self.scope, span=span)
        yield self.scope.counter
        outer.body.append(self.scope)
        self.scope = outer

    def go_on_while(self, flag: Scalar) -> None:
        """Leave the loop here unless the flag holds in some lane."""
        self.scope.test = Statement(self.scope, None, "", (flag,))
        self.scope.body.append(self.scope.test)

    def select(self, flag: Scalar, chosen: Scalar, other: Scalar) -> Scalar:
        if flag.fixed is not None or chosen is other:
            return chosen if flag.fixed else other
        return self.compute("choice({}, {}, {})", chosen.kind, flag, chosen, other)

    def both(self, first: Scalar, second: Scalar) -> Scalar:
        return second if first.fixed == 1 else self.compute("{} & {}", FLAG, first, second)

    # Arithmetic on indices, which keeps track of their spans.

    def plus(self, first: Scalar, second: Scalar | int) -> Scalar:
        second = self.literal(second) if isinstance(second, int) else second
        if first.fixed == 0 or second.fixed == 0:
            return first if second.fixed == 0 else second
        return self._index("{} + {}", [a + b for a in first.span for b in second.span], first, second)

    def times(self, index: Scalar, factor: int) -> Scalar:
        return index if factor == 1 else self._index(f"{{}} * {factor}", [end * factor for end in index.span], index)

    def parted(self, index: Scalar, size: int) -> tuple[Scalar, Scalar]:
        """The quotient and the remainder of an index that is not negative."""
        assert index.span[0] >= 0
        if size == 1 or index.span[1] < size:
            return (index, self.literal(0)) if size == 1 else (self.literal(0), index)
        rests = [0, size - 1] if index.fixed is None else [index.fixed % size]
        quotient = self._index(f"{{}} / {size}", [end // size for end in index.span], index)
        return quotient, self._index(f"{{}} % {size}", rests, index)

    def clamped(self, number: Scalar, most: int) -> Scalar:
        """An integer of any kind as an index from 0 to `most`."""
        if number.fixed is not None or not most:
            return self.literal(min(max(number.fixed or 0, 0), most))
        if number.kind == INDEX and 0 <= number.span[0] <= number.span[1] <= most:
            return number
        ends = (self.literal(end, number.kind) for end in (0, min(most, np.iinfo(number.kind).max)))
        return self.compute("minimum(maximum({}, {}), {})", INDEX, number, *ends, span=(0, most))

    def equal(self, first: Scalar, second: Scalar) -> Scalar:
        if first is second or first.span[0] > second.span[1] or second.span[0] > first.span[1]:
            return self.literal(first is second, FLAG)
        return self.compute("{} == {}", FLAG, first, second)

    def _inside(self, array: Array, index: Scalar) -> Scalar:
        return self.clamped(index, array.size - 1)

    def _index(self, template: str, ends: list[int], *operands: Scalar) -> Scalar:
        if min(ends) < _ANY_INDEX[0] or max(ends) > _ANY_INDEX[1]:
            raise UntranslatableError("has an array of over 2³¹ entries")
        if min(ends) == max(ends):
            return self.literal(ends[0])
        return self.compute(template, INDEX, *operands, span=(min(ends), max(ends)))

    def _assigned(self, statement: Statement, kind: np.dtype, span: Any = _ANY_INDEX) -> Scalar:
        varies = any(each.varies for each in statement.operands)
        varies |= statement.array is not None and statement.array.values is None
        statement.target = Scalar(self._name("v"), kind, statement.scope, varies, span, statement)
        statement.scope.body.append(statement)
        return statement.target

    def _name(self, letter: str) -> str:
        if (number := next(self._numbers)) > _MOST_STATEMENTS:
            raise UntranslatableError(f"takes over {_MOST_STATEMENTS:,} statements to write out")
        return f"{letter}{number}"


def _innermost(*scopes: Scope) -> Scope:
    return max(scopes, key=lambda scope: scope.depth)
