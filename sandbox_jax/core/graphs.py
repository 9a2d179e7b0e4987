"""A function as one flat list of JAX's operations, so that its parts can run at different times."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal

# Operations that only call a function. Opened, their insides can be parted too.
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}


class Operation(NamedTuple):
    equation: Any
    inputs: list[int]
    outputs: list[int]


class Graph:
    """Values are known by number. What no output needs is left out.

    Attributes:
        types: Each value's shape and dtype.
        inputs: The leaves of each of the function's arguments.
        outputs: The leaves of its result.
        has_effects: Whether it does more than return them, such as print.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any, keeps_derivatives: bool = False) -> None:
        """With `keeps_derivatives`, a call that has its own rule for them stays one operation."""
        self._calls = _CALLS - {"custom_jvp_call"} if keeps_derivatives else _CALLS
        closed = jax.make_jaxpr(function)(*arguments)
        self.types: list[Any] = []
        self.operations: list[Operation] = []
        self._constants: dict[int, Any] = {}
        leaves = [self._new(each) for each in closed.jaxpr.invars]
        numbers = iter(leaves)
        self.inputs = [[next(numbers) for _ in jax.tree.leaves(argument)] for argument in arguments]
        self.outputs, self.has_effects = self._opened(closed, leaves), bool(closed.effects)
        self.operations = self.needed(self.outputs)

    def needed(self, wanted: Iterable[int], given: Collection[int] = ()) -> list[Operation]:
        """The operations, in order, that make some values once others are given."""
        missing, found = set(wanted).difference(given), []
        for operation in reversed(self.operations):
            if missing.intersection(operation.outputs):
                missing.update(each for each in operation.inputs if each not in given)
                found.append(operation)
        return found[::-1]

    def reached(self, sources: Iterable[int], passes: Callable[[Operation], bool] = lambda _: True) -> set[int]:
        """Some values, and all that depend on them by way of operations that pass."""
        values = set(sources)
        for operation in self.operations:
            if values.intersection(operation.inputs) and passes(operation):
                values.update(operation.outputs)
        return values

    def border(self, late: Collection[int], wanted: Iterable[int]) -> list[int]:
        """The values that must be given, if only the `late` ones are to be computed on the way to those wanted."""
        wanted, early = list(wanted), set(range(len(self.types))).difference(late)
        read = [each for operation in self.needed(wanted, early) for each in operation.inputs]
        return sorted(early.intersection(read + wanted))

    def run(self, given: Mapping[int, Any], wanted: Iterable[int]) -> list[Any]:
        wanted, values = list(wanted), self._constants | dict(given)
        for equation, inputs, outputs in self.needed(wanted, given):
            parameters = equation.primitive.get_bind_params(equation.params)
            with equation.ctx.manager:
                results = equation.primitive.bind(*(values[each] for each in inputs), **parameters)
            results = results if equation.primitive.multiple_results else [results]
            values |= {number: each for number, each in zip(outputs, results, strict=True) if number not in given}
        return [values[each] for each in wanted]

    def _new(self, variable: Any, *constant: Any) -> int:
        self._constants |= {len(self.types): each for each in constant}
        self.types.append(jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype))
        return len(self.types) - 1

    def _opened(self, closed: Any, inputs: list[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        numbers = dict(zip(jaxpr.invars, inputs, strict=True))
        constants = zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)
        numbers |= {variable: self._new(variable, value) for variable, value in constants}

        def read(variables: Iterable[Any]) -> list[int]:
            return [self._new(each, each.val) if isinstance(each, Literal) else numbers[each] for each in variables]

        for equation in jaxpr.eqns:
            operands, parameters = read(equation.invars), equation.params
            if equation.primitive.name in self._calls:
                results = self._opened(parameters.get("jaxpr", parameters.get("call_jaxpr")), operands)
            else:
                results = [self._new(each) for each in equation.outvars]
                self.operations.append(Operation(equation, operands, results))
            numbers |= dict(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)
