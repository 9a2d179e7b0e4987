"""Walk through a function's StableHLO, and hand each operation to its rule."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

from sandbox_jax.translation import arithmetic, loops, views
from sandbox_jax.translation.code import FLAG, Array, Scalar, UntranslatableError
from sandbox_jax.translation.nodes import Node, kind_of
from sandbox_jax.translation.tensors import Tensor, TensorCode

_RULES = views.RULES | loops.RULES


def translated(
    function: Callable[..., Sequence[Any]], inputs: Sequence[tuple[Array, Any]], results: Sequence[Array]
) -> TensorCode:
    """The code of a function of arrays, which reads `inputs`, each with its shape, and writes `results`."""
    shapes = [jax.ShapeDtypeStruct(shape, array.kind) for array, shape in inputs]
    # For a platform that it does not know, JAX writes the random generator out, and calls on no library.
    lowered = jax.jit(function, keep_unused=True).trace(*shapes).lower(lowering_platforms=("sandbox_jax",))
    module: Any = lowered.compiler_ir("stablehlo")
    _register_passes()
    passmanager.PassManager.parse("builtin.module(func.func(chlo-legalize-to-stablehlo))", module.context).run(
        module.operation
    )
    code = TensorCode()
    arguments = [code.view(array, shape, code.root) for array, shape in inputs]
    reader = _Reader(code, module)
    for tensor, array in zip(reader.call("main", arguments, code.literal(True, FLAG)), results, strict=True):
        code.copied(tensor, array)
    return code


@functools.cache
def _register_passes() -> None:
    stablehlo.register_stablehlo_passes()


def _guards(operations: list[Any], end: Any) -> dict[Any, tuple[Any, bool] | None]:
    """For an operation that serves only one side of a choice: the flag that chooses, and that side.

    JAX draws a Poisson number in two ways, say, and then picks one. The other's loop need not run.
    """
    places = {result: place for place, operation in enumerate(operations) for result in operation.results}
    sides: dict[Any, set[Any]] = {each: {None} for each in end.operands}
    guards: dict[Any, Any] = {}
    for place, operation in reversed(list(enumerate(operations))):
        found = {side for result in operation.results for side in sides.get(result, ())}
        side = found.pop() if len(found) == 1 else None
        # The flag must be known by then.
        guards[operation] = side if side and places.get(side[0], -1) < place else None
        is_choice = operation.name == "stablehlo.select" and not operation.operands[0].type.shape
        for order, operand in enumerate(_read_by(operation)):
            sides.setdefault(operand, set()).add((operation.operands[0], order == 1) if is_choice and order else side)
    return guards


def _read_by(operation: Any) -> Iterator[Any]:
    yield from operation.operands
    for region in operation.regions:
        for inner in region.blocks[0].operations:
            yield from _read_by(inner.operation)


class _Reader:
    def __init__(self, code: TensorCode, module: Any) -> None:
        self._code = code
        self._functions = {ir.StringAttr(each.attributes["sym_name"]).value: each for each in module.body.operations}

    def call(self, name: str, arguments: list[Tensor], is_wanted: Scalar) -> list[Tensor]:
        return self._run({}, self._functions[name].regions[0], arguments, is_wanted)

    def _run(self, values: dict[Any, Tensor], region: Any, arguments: list[Tensor], is_wanted: Scalar) -> list[Tensor]:
        values.update(zip(region.blocks[0].arguments, arguments, strict=True))
        *operations, end = (each.operation for each in region.blocks[0].operations)
        code, guards = self._code, _guards(operations, end)
        for operation in operations:
            operands, own = [values[each] for each in operation.operands], is_wanted
            if guard := guards.get(operation):
                own = code.both(own, code.equal(values[guard[0]][()], code.literal(guard[1], FLAG)))
            node = Node(code, operation, operands, own, functools.partial(self._run, values))
            values.update(zip(operation.results, self._results(node), strict=True))
        return [values[each] for each in end.operands]

    def _results(self, node: Node) -> list[Tensor]:
        code, name = self._code, node.operation.name.removeprefix("stablehlo.")
        for result in node.operation.results:
            kind_of(result)
        if name in ("func.call", "composite"):
            callee = node.operation.attributes["callee" if name == "func.call" else "decomposition"]
            return self.call(ir.FlatSymbolRefAttr(callee).value, node.operands, node.is_wanted)
        if name in _RULES:
            return _RULES[name](node)
        if name == "compare":
            (direction,) = re.findall(r"(\w+)>", node.text("comparison_direction"))
            entry = functools.partial(arithmetic.compared, code, direction, "TOTALORDER" in node.text("compare_type"))
        elif name in arithmetic.NAMES:
            entry = functools.partial(arithmetic.computed, code, name, node.kind)
        else:
            raise UntranslatableError(f"uses {node.text('call_target_name') or name}, which the kernel does not have")
        return [code.mapped(node.shape, node.kind, entry, node.operands)]
