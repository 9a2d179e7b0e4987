"""Operations that need loops of their own: sums and their kin, scatters, sorts, and control flow."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from sandbox_jax.translation import arithmetic
from sandbox_jax.translation.code import FLAG, INDEX, Scalar, UntranslatableError
from sandbox_jax.translation.nodes import Node
from sandbox_jax.translation.tensors import MOST_KEPT, Index, Tensor, single
from sandbox_jax.translation.views import looked_up

# Sorting compares every two entries, which takes no branch. Past this length that is slower than XLA's sort.
_MOST_SORTED = 128


def _merged(rank: int, axes: Sequence[int], along: Sequence[Scalar], others: Sequence[Scalar]) -> Index:
    """An index from its entries on some axes, and those on the other axes in order."""
    given, rest = dict(zip(axes, along, strict=True)), iter(others)
    return tuple(given[axis] if axis in given else next(rest) for axis in range(rank))


def _inputs_and_starts(node: Node) -> tuple[list[Tensor], list[Scalar]]:
    """The inputs are computed in a loop of their own, since one that also adds up takes no vector instructions."""
    count = len(node.operands) // 2
    inputs = node.operands[:count]
    for index in node.code.each(inputs[0].shape) if inputs[0].size <= MOST_KEPT else ():
        for tensor in inputs:
            tensor[index]
    return inputs, [each[()] for each in node.operands[count:]]


def _reduce(node: Node) -> list[Tensor]:
    code, axes, (inputs, start) = node.code, node.numbers("dimensions"), _inputs_and_starts(node)
    shape = inputs[0].shape

    def entries(outer: Index) -> list[Scalar]:
        def terms(inner: Index) -> list[Scalar]:
            return [each[_merged(len(shape), axes, inner, outer)] for each in inputs]

        return code.reduced(tuple(shape[axis] for axis in axes), start, terms, node.applied)

    return code.tabulated(node.shape, entries)


def _running(node: Node) -> list[Tensor]:
    """The windows of a cumulative sum or its like, each of which reaches back to one end of an axis."""
    code, ((operand, *others), start), window = node.code, _inputs_and_starts(node), node.numbers("window_dimensions")
    axis, shape = window.index(length := max(window)), operand.shape
    padding = node.integers("padding") if node.text("padding") else []
    spacings = {*node.numbers("window_strides"), *node.numbers("base_dilations"), *node.numbers("window_dilations")}
    is_running = sum(window) - len(window) == length - 1 == shape[axis] - 1 and node.shape == shape
    is_running &= sorted(padding[2 * axis : 2 * axis + 2] or [0, 0]) == [0, length - 1] and spacings <= {1}
    if others or not is_running or sum(map(abs, padding)) != length - 1:
        raise UntranslatableError("uses a sliding window")
    array, is_backward = code.array(node.kind, operand.size), length > 1 and padding[2 * axis] == 0
    for outer in code.each(shape[:axis] + shape[axis + 1 :]):

        def step(inner: Index, total: list[Scalar], outer: Index = outer) -> list[Scalar]:
            along = code.plus(code.times(inner[0], -1), length - 1) if is_backward else inner[0]
            total = node.applied(*total, operand[index := _merged(len(shape), [axis], [along], outer)])
            code.store(array, code.flat(index, shape), *total)
            return total

        code.folded((length,), start, step)
    return [code.view(array, shape, code.scope)]


def _dot(node: Node) -> list[Tensor]:
    code, numbers = node.code, functools.partial(node.numbers, "dot_dimension_numbers")
    batches, summed = ([numbers(f"{side}_{role}_dimensions") for side in ("lhs", "rhs")] for role in _DOT_ROLES)
    shared, left = len(batches[0]), node.operands[0]
    middle = len(left.shape) - len(summed[0])

    def apply(name: str, *operands: Scalar) -> Scalar:
        return arithmetic.computed(code, name, node.kind, *operands)

    def entries(outer: Index) -> list[Scalar]:
        def term(inner: Index) -> list[Scalar]:
            sides = zip(node.operands, batches, summed, (outer[shared:middle], outer[middle:]), strict=True)
            factors = (
                apply("convert", tensor[_merged(len(tensor.shape), batch + axes, outer[:shared] + inner, free)])
                for tensor, batch, axes, free in sides
            )
            return [apply("multiply", *factors)]

        lengths = tuple(left.shape[axis] for axis in summed[0])
        return code.reduced(lengths, [code.literal(0, node.kind)], term, lambda *both: [apply("add", *both)])

    return code.tabulated(node.shape, entries)


_DOT_ROLES = ("batching", "contracting")
_SCATTER_PARTS = (
    *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
    *("input_batching_dims", "scatter_indices_batching_dims"),
)


def _scatter(node: Node) -> list[Tensor]:
    """As in XLA, an update whose window would stick out is dropped."""
    if len(node.operands) != 3:
        raise UntranslatableError("scatters several arrays at once")
    code, (operand, _, updates) = node.code, node.operands
    numbers, array = functools.partial(node.numbers, "scatter_dimension_numbers"), code.copied(operand)
    lengths = iter(updates.shape[axis] for axis in numbers("update_window_dims"))
    unspanned = numbers("inserted_window_dims") + numbers("input_batching_dims")
    room = tuple(size + 1 - (1 if axis in unspanned else next(lengths)) for axis, size in enumerate(operand.shape))
    for index in code.each(updates.shape):
        axes = looked_up(node, numbers, index, _SCATTER_PARTS)
        starts, fits = code.window([start for start, _ in axes], room)
        place = code.flat(list(map(code.plus, starts, (offset for _, offset in axes))), operand.shape)
        old = code.load(array, place)
        code.store(array, place, code.select(fits, node.applied(old, updates[index])[0], old))
    return [code.view(array, operand.shape, code.scope)]


def _sort(node: Node) -> list[Tensor]:
    """Each entry goes to the place that the count of those before it gives. That is stable."""
    code, shape = node.code, node.shape
    axis = (node.numbers("dimension") or [-1])[0] % len(shape)
    if shape[axis] > _MOST_SORTED:
        raise UntranslatableError(f"sorts {shape[axis]:,} entries, which is over {_MOST_SORTED}")
    inputs = list(map(code.settled, node.operands))
    arrays = list(map(code.copied, inputs))

    def is_less(first: Index, second: Index) -> Scalar:
        return node.applied(*(tensor[index] for tensor in inputs for index in (first, second)))[0]

    for own in code.each(shape):

        def step(along: Index, count: list[Scalar], own: Index = own) -> list[Scalar]:
            other = (*own[:axis], *along, *own[axis + 1 :])
            flags = is_less(other, own), is_less(own, other), along[0], own[axis]
            return [code.compute("{} + ({} | (({} ^ 1) & ({} < {})))", INDEX, *count, *flags)]

        place = code.clamped(code.folded((shape[axis],), [code.literal(0)], step)[0], shape[axis] - 1)
        for array, tensor in zip(arrays, inputs, strict=True):
            code.store(array, code.flat((*own[:axis], place, *own[axis + 1 :]), shape), tensor[own])
    return [code.view(array, shape, code.scope) for array in arrays]


def _case(node: Node) -> list[Tensor]:
    """Every branch is computed, and each lane takes its own: the last, if the index is out of range."""
    code, (*others, last), chosen = node.code, node.operation.regions, node.operands[0][()]
    flags = [code.equal(chosen, code.literal(place)) for place in range(len(others))]
    is_last = code.compute(f"uint32_t({{}}) >= {len(others)}u", FLAG, chosen)
    results = node.run(last, [], code.both(node.is_wanted, is_last))
    for region, flag in zip(others, flags, strict=True):
        pairs = zip(node.run(region, [], code.both(node.is_wanted, flag)), results, strict=True)
        results = [code.mapped(own.shape, own.kind, code.select, [single(flag), own, rest]) for own, rest in pairs]
    return results


def _while(node: Node) -> list[Tensor]:
    """It goes on while any lane does, and the others keep their values."""
    code, (test, body), first = node.code, node.operation.regions, node.code.literal(0)
    arguments, returned = list(body.blocks[0].arguments), list(list(body.blocks[0].operations)[-1].operands)
    changing = [place for place, each in enumerate(returned) if each != arguments[place] and node.operands[place].size]
    arrays = {place: code.copied(node.operands[place]) for place in changing}
    going = code.copied(single(node.is_wanted))

    def values() -> list[Tensor]:
        own = enumerate(node.operands)
        return [code.view(arrays[place], each.shape, code.scope) if place in arrays else each for place, each in own]

    with code.loop() as trips:
        current = values()
        for place in changing:
            # A count of the trips is the same in all lanes that still go, so what it indexes is read as one vector.
            if node.operands[place].kind == INDEX and _adds_one(returned[place], arguments[place]):
                current[place] = single(arithmetic.computed(code, "add", INDEX, node.operands[place][()], trips))
        was_going = code.load(going, first)
        goes = node.run(test, current, was_going)[0][()]
        code.store(going, first, is_wanted := code.both(was_going, goes))
        code.go_on_while(is_wanted if goes.varies else goes)
        after, writes = node.run(body, current, is_wanted), []
        # All new values are computed before any is written. Where only a window changes, only that is written.
        for place in changing:
            new, patch = after[place], after[place].patch
            _, window, starts = (
                patch if patch and patch[0] is current[place] else (None, new, (first,) * len(new.shape))
            )
            writes.append((arrays[place], new.shape, code.settled(window), starts))
        for array, shape, window, starts in writes:
            for index in code.each(window.shape):
                at = code.flat(list(map(code.plus, starts, index)), shape)
                entry = code.select(is_wanted, window[index], code.load(array, at)) if goes.varies else window[index]
                code.store(array, at, entry)
    return values()


def _adds_one(result: Any, argument: Any) -> bool:
    if getattr(result.owner, "name", "") != "stablehlo.add" or result.owner.operands[0] != argument:
        return False
    step = result.owner.operands[1].owner
    is_constant = getattr(step, "name", "") == "stablehlo.constant"
    return is_constant and bool(re.fullmatch("dense<1> : tensor<i32>", str(step.attributes["value"])))


RULES: dict[str, Callable[[Node], list[Tensor]]] = {
    "reduce": _reduce,
    "reduce_window": _running,
    "dot_general": _dot,
    "scatter": _scatter,
    "sort": _sort,
    "case": _case,
    "while": _while,
}
