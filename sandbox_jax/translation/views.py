"""Operations that only move entries about. Each is a rule from its result's index to its operands'."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from sandbox_jax.translation import arithmetic
from sandbox_jax.translation.code import INDEX, Scalar, UntranslatableError
from sandbox_jax.translation.nodes import Node
from sandbox_jax.translation.tensors import MOST_KEPT, Index, Tensor


def _constant(node: Node) -> list[Tensor]:
    code, given = node.code, ir.DenseElementsAttr(node.operation.attributes["value"])
    if given.is_splat:
        value = given.get_splat_value().value  # type: ignore[attr-defined]
        return node.result(lambda _: code.literal(value if node.kind.kind == "f" else _wrapped(value), node.kind))
    if len(given) > MOST_KEPT:
        raise UntranslatableError(f"has a loop whose function reads an array of {len(given):,} entries as a constant")
    entries = np.array(given) if node.kind.kind == "f" else map(_wrapped, node.integers("value"))
    numbers = np.ravel(list(entries)).astype(node.kind)
    # NVRTC has no constant expression for ∞ or NaN, so real numbers are stored as their bits.
    bits = numbers.view(f"u{numbers.itemsize}") if node.kind.kind == "f" else numbers
    array = code.array(bits.dtype, len(bits), [code.literal(each, bits.dtype) for each in bits])

    def rule(index: Index) -> Scalar:
        if (place := code.flat(index, node.shape)).fixed is not None:
            return code.literal(numbers[place.fixed], node.kind)
        entry = code.load(array, place, code.root)
        return entry if bits is numbers else arithmetic.computed(code, "bitcast_convert", node.kind, entry)

    return node.result(rule)


def _wrapped(integer: int) -> np.ndarray:
    """The bindings may give an integer of either sign, but its low bits are right."""
    return np.array(int(integer) % 2**64, np.uint64)


def _iota(node: Node) -> list[Tensor]:
    (axis,) = node.numbers("iota_dimension")
    return node.result(lambda index: arithmetic.computed(node.code, "convert", node.kind, index[axis]))


def _dimension_size(node: Node) -> list[Tensor]:
    return node.result(lambda _: node.code.literal(node.operands[0].shape[node.numbers("dimension")[0]]))


def _broadcast(node: Node) -> list[Tensor]:
    (operand,), first = node.operands, node.code.literal(0)
    axes = list(zip(node.numbers("broadcast_dimensions"), operand.shape, strict=True))
    return node.result(lambda index: operand[[index[axis] if size > 1 else first for axis, size in axes]])


def _reshape(node: Node) -> list[Tensor]:
    code, (operand,) = node.code, node.operands
    keeps_axes = [size for size in node.shape if size > 1] == [size for size in operand.shape if size > 1]

    def rule(index: Index) -> Scalar:
        if keeps_axes:
            long = itertools.compress(index, (size > 1 for size in node.shape))
            return operand[[next(long) if size > 1 else code.literal(0) for size in operand.shape]]
        rest, places = code.flat(index, node.shape), []
        for size in reversed(operand.shape):
            rest, place = code.parted(rest, size)
            places.append(place)
        return operand[places[::-1]]

    return node.result(rule)


def _transpose(node: Node) -> list[Tensor]:
    order = np.argsort(node.numbers("permutation"))
    return node.result(lambda index: node.operands[0][[index[axis] for axis in order]])


def _strided(node: Node, starts: list[int], strides: list[int]) -> list[Tensor]:
    code = node.code
    return node.result(lambda index: node.operands[0][list(map(code.plus, map(code.times, index, strides), starts))])


def _slice(node: Node) -> list[Tensor]:
    return _strided(node, node.numbers("start_indices"), node.numbers("strides"))


def _reverse(node: Node) -> list[Tensor]:
    turned = [axis in node.numbers("dimensions") for axis in range(len(node.shape))]
    starts = [(size - 1) * flag for size, flag in zip(node.shape, turned, strict=True)]
    return _strided(node, starts, [-1 if flag else 1 for flag in turned])


def _overlaid(node: Node, below: Callable[[Index], Scalar], above: Tensor, starts: Index) -> Callable[[Index], Scalar]:
    """The rule for a tensor laid over others' entries."""
    code = node.code

    def rule(index: Index) -> Scalar:
        places = [code.plus(along, code.times(start, -1)) for along, start in zip(index, starts, strict=True)]
        nearest, is_inside = code.window(places, above.shape)
        if is_inside.fixed is not None:
            return above[nearest] if is_inside.fixed else below(index)
        return code.select(is_inside, above[nearest], below(index))

    return rule if above.size else below


def _concatenate(node: Node) -> list[Tensor]:
    code, (axis,), rule, start = node.code, node.numbers("dimension"), None, 0
    for operand in node.operands:
        starts = tuple(code.literal(start * (each == axis)) for each in range(len(node.shape)))
        rule = _overlaid(node, rule or (lambda _: code.literal(0, node.kind)), operand, starts)
        start += operand.shape[axis]
    return [Tensor(node.shape, node.kind, rule)]  # type: ignore[arg-type]


def _pad(node: Node) -> list[Tensor]:
    code, (operand, filling), gaps = node.code, node.operands, node.numbers("interior_padding")

    def spread(index: Index) -> Scalar:
        parts = [code.parted(along, gap + 1) for along, gap in zip(index, gaps, strict=True)]
        is_entry = code.window([rest for _, rest in parts], (1,) * len(parts))[1]
        return code.select(is_entry, operand[[place for place, _ in parts]], filling[()])

    shape = tuple(max(size + (size - 1) * gap, 0) for size, gap in zip(operand.shape, gaps, strict=True))
    starts = tuple(map(code.literal, node.numbers("edge_padding_low")))
    return node.result(_overlaid(node, lambda _: filling[()], Tensor(shape, node.kind, spread), starts))


def _starts(node: Node, window: tuple[int, ...], given: list[Tensor]) -> Index:
    """As in XLA, a window that would stick out is moved back in."""
    room = zip(given, node.operands[0].shape, window, strict=True)
    return tuple(node.code.clamped(start[()], size - length) for start, size, length in room)


def _dynamic_slice(node: Node) -> list[Tensor]:
    starts = _starts(node, node.shape, node.operands[1:])
    return node.result(lambda index: node.operands[0][list(map(node.code.plus, starts, index))])


def _dynamic_update_slice(node: Node) -> list[Tensor]:
    operand, update, *given = node.operands
    starts = _starts(node, update.shape, given)
    rule = _overlaid(node, operand.__getitem__, update, starts)
    return [Tensor(node.shape, node.kind, rule, patch=(operand, update, starts))]


def looked_up(node: Node, numbers: Callable[[str], list[int]], index: Index, parts: tuple[str, ...]) -> list[Any]:
    """For a gather's result or a scatter's update at an index: the start and the offset on each axis of the operand.

    `parts` are the operation's names for the window's axes, the axes left out of it, the axes that the starts are
    for, and the batch axes of the operand and of the starts.
    """
    code, (operand, starts, *_) = node.code, node.operands
    window, left_out, started, own_batch, starts_batch = map(numbers, parts)
    (vector_axis,) = numbers("index_vector_dim") or [0]
    outer = [along for axis, along in enumerate(index) if axis not in window]

    def start_index(entry: int) -> list[Scalar]:
        has_vector = vector_axis < len(starts.shape)
        return [*outer[:vector_axis], *[code.literal(entry)] * has_vector, *outer[vector_axis:]]

    begins = {axis: starts[start_index(entry)] for entry, axis in enumerate(started)}
    offsets = {axis: start_index(0)[other] for axis, other in zip(own_batch, starts_batch, strict=True)}
    spanned = [axis for axis in range(len(operand.shape)) if axis not in left_out + own_batch]
    offsets |= {axis: index[along] for axis, along in zip(spanned, window, strict=True)}
    zero = code.literal(0, INDEX)
    return [(begins.get(axis, zero), offsets.get(axis, zero)) for axis in range(len(operand.shape))]


def _gather(node: Node) -> list[Tensor]:
    code, operand, lengths = node.code, node.operands[0], node.numbers("slice_sizes")
    numbers = functools.cache(functools.partial(node.numbers, "dimension_numbers"))
    parts = (
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    )

    def rule(index: Index) -> Scalar:
        axes = zip(looked_up(node, numbers, index, parts), operand.shape, lengths, strict=True)
        return operand[
            [code.plus(code.clamped(start, size - length), offset) for (start, offset), size, length in axes]
        ]

    return node.result(rule)


RULES: dict[str, Callable[[Node], list[Tensor]]] = {
    "constant": _constant,
    "iota": _iota,
    "get_dimension_size": _dimension_size,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "reverse": _reverse,
    "concatenate": _concatenate,
    "pad": _pad,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "optimization_barrier": lambda node: node.operands,
    "sdy.sharding_constraint": lambda node: node.operands,
}
