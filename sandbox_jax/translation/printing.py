"""A function's statements as C++.

For several lanes, each stretch of statements becomes a loop over them, which the compiler turns into vector
instructions. No statement branches, so a lane's numbers are those that it would get alone.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sandbox_jax.translation.code import Array, Code, Scalar, Scope, Statement, type_name

# The shortest arrays go on the stack, up to this many bytes for all lanes together, where a vector has eight.
_STACK_BYTES, _LANES = 2**17, 8


class Printed(NamedTuple):
    """A function's body, and the bytes that its arrays take for each lane."""

    text: str
    bytes_per_lane: int


def printed(code: Code, results: Iterable[Array], vectors: int) -> Printed:
    """All that the results need: for so many vectors of `kWidth` lanes, or with none for the lane named `lane`."""
    live = _needed(results)
    printer = _Printer(live, vectors)
    body = list(printer.lines(code.root))
    arrays = dict.fromkeys(each.array for each in live if isinstance(each, Statement) and each.array)
    own = sorted((array for array in arrays if not array.access), key=lambda array: array.size)
    totals = list(itertools.accumulate(each.size * max(each.kind.itemsize, 4) * (each.values is None) for each in own))
    are_large = (total * max(vectors * _LANES, 1) > _STACK_BYTES for total in totals)
    return Printed("\n".join([*map(printer.declared, own, are_large), *body]), max(totals, default=0))


def _needed(results: Iterable[Array]) -> dict[Statement | Scope, None]:
    live: dict[Statement | Scope, None] = {}
    waiting: list[Statement | Scope | None] = [store for array in results for store in array.stores]
    while waiting:
        if (each := waiting.pop()) is None or each in live:
            continue
        live[each] = None
        if isinstance(each, Scope):
            waiting += [each.parent, each.test]
        else:
            waiting += [each.scope, *(operand.statement for operand in each.operands)]
            waiting += each.array.stores if each.array and each.target else []
    return live


def _lane(vector: int) -> str:
    return f"lane + {vector} * kWidth" if vector else "lane"


class _Printer:
    def __init__(self, live: dict[Statement | Scope, None], vectors: int) -> None:
        self._live, self._vectors, self._wide = live, vectors, vectors > 0
        self._width = f"{vectors} * kWidth"
        self._readers: dict[Scalar, list[Statement]] = {}
        for statement in live:
            for operand in getattr(statement, "operands", ()):
                self._readers.setdefault(operand, []).append(statement)  # type: ignore[arg-type]

    def declared(self, array: Array, is_large: bool) -> str:
        name = f"{type_name(array.kind)} {array.name}[{array.size}]"
        if array.values is not None:
            return f"static const {name} = {{{', '.join(each.name for each in array.values)}}};"
        return f"{'LARGE ' * is_large}{name}{f'[{self._width}]' * self._wide};"

    def lines(self, scope: Scope) -> Iterator[str]:
        def is_plain(each: Statement | Scope) -> bool:
            return isinstance(each, Statement) and each is not scope.test

        for plain, group in itertools.groupby((each for each in scope.body if each in self._live), is_plain):
            if plain:
                yield from self._stretch([each for each in group if isinstance(each, Statement)])
                continue
            for each in group:
                if isinstance(each, Statement):
                    yield f"if (!{self._in_any_lane(each.operands[0])}) break;"
                    continue
                counter = each.counter.name
                steps = (
                    f"; {counter} = add({counter}, 1)"
                    if each.count is None
                    else f"{counter} < {each.count}; ++{counter}"
                )
                yield from (f"for (int32_t {counter} = 0; {steps}) {{", *self.lines(each), "}")

    def _in_any_lane(self, flag: Scalar) -> str:
        return f"in_any({flag.name}_)" if self._wide and flag.varies else flag.name

    def _stretch(self, statements: list[Statement]) -> Iterator[str]:
        shared = [each for each in statements if not self._wide or (each.target and not each.target.varies)]
        yield from (self._line(each, ()) for each in shared)
        # A statement with no vector instruction would keep all the others in its loop from theirs.
        rest = [each for each in statements if self._wide and (each.target is None or each.target.varies)]
        for is_serial, group in itertools.groupby(rest, lambda each: each.is_serial):
            inside = dict.fromkeys(group)
            targets = {each.target: None for each in inside if each.target}
            kept = [each for each in targets if any(reader not in inside for reader in self._readers[each])]
            yield from (f"{type_name(each.kind)} {each.name}_[{self._width}];" for each in kept)
            yield f"{'IN_TURN' if is_serial else 'SIDE_BY_SIDE'} {{"
            # The vectors take each statement in turn, so the core works on one while another's result is on its way.
            vectors = range(self._vectors)
            yield from (self._line(each, targets, vector) for each in inside for vector in vectors)
            yield from (f"{each.name}_[{_lane(vector)}] = {each.name}_{vector};" for each in kept for vector in vectors)
            yield "}"

    def _line(self, statement: Statement, at_hand: Collection[Scalar], vector: int = 0) -> str:
        def named(scalar: Scalar) -> str:
            if scalar in at_hand:
                return f"{scalar.name}_{vector}"
            return f"{scalar.name}_[{_lane(vector)}]" if self._wide and scalar.varies else scalar.name

        operands, target = list(map(named, statement.operands)), statement.target
        text = (statement.template or self._access(statement).replace("lane", _lane(vector))).format(*operands)
        return f"const {type_name(target.kind)} {named(target)} = {text};" if target else f"{text} = {operands[1]};"

    def _access(self, statement: Statement) -> str:
        array = statement.array
        assert array is not None
        if self._wide and array.shared_access and not statement.operands[0].varies:
            return array.shared_access
        return array.access or f"{array.name}[{{0}}]{'[lane]' * (self._wide and array.values is None)}"
