"""Arrays as rules for their entries. An entry is computed where it is read, which fuses operations into one loop."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sandbox_jax.translation.code import FLAG, Array, Code, Scalar, Scope

Shape = tuple[int, ...]
Index = tuple[Scalar, ...]
# Up to this many entries are written out one by one, and so stay in registers.
MOST_UNROLLED = 8
# Up to this many entries, keeping them is quicker than computing them again.
MOST_KEPT = 2**14
# A long sum is taken in this many parts, none of which waits for another.
_CHAINS = 4


@dataclass(eq=False)
class Tensor:
    """`rule` gives the entry at an index, of which `entries` remembers those that were asked for.

    Attributes:
        sources: Tensors that the rule reads at the same index.
        patch: If it is another tensor with a window replaced: that tensor, the window, and where it starts.
    """

    shape: Shape
    kind: np.dtype
    rule: Callable[[Index], Scalar]
    sources: "Sequence[Tensor]" = ()
    patch: "tuple[Tensor, Tensor, Index] | None" = None
    entries: dict[Index, Scalar] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: Sequence[Scalar]) -> Scalar:
        # A chain of sources can be longer than Python lets calls go deep.
        index, waiting = tuple(index), [self]
        while index not in self.entries:
            if missing := [each for each in waiting[-1].sources if index not in each.entries]:
                waiting.append(missing[0])
            else:
                tensor = waiting.pop()
                tensor.entries[index] = tensor.rule(index)
        return self.entries[index]


def single(scalar: Scalar) -> Tensor:
    return Tensor((), scalar.kind, lambda _: scalar)


class TensorCode(Code):
    """Code with loops over tensors."""

    def __init__(self) -> None:
        super().__init__()
        self._computed: dict[tuple[Scope, Shape], list[Tensor]] = {}

    def mapped(self, shape: Shape, kind: np.dtype, entry: Callable[..., Scalar], operands: list[Tensor]) -> Tensor:
        """entry(*numbers) at each index of the operands. One without axes stands for all its entries."""
        tensor = Tensor(shape, kind, lambda index: entry(*(each[index[: len(each.shape)]] for each in operands)))
        tensor.sources = [each for each in operands if each.shape == shape]
        if tensor.size <= MOST_UNROLLED:
            # In the function's own order, independent chains of small operations overlap.
            for index in self.each(shape):
                tensor[index]
        else:
            self._computed.setdefault((self.scope, shape), []).append(tensor)
        return tensor

    def each(self, shape: Shape) -> Iterator[Index]:
        """Every index, in order: one by one, or once as the counters of loops.

        Whatever such loops compute for every index is kept for later ones. If none reads it, it is not printed.
        """
        if (size := math.prod(shape)) <= MOST_UNROLLED:
            yield from (tuple(map(self.literal, index)) for index in np.ndindex(shape))
            return
        outside = self.scope
        with contextlib.ExitStack() as loops:
            yield (index := tuple(loops.enter_context(self.loop(n)) if n > 1 else self.literal(0) for n in shape))
            computed = self._computed.get((outside, shape), []) if size <= MOST_KEPT else []
            kept = [each for each in computed if index in each.entries and each.entries[index].scope is self.scope]
            for tensor in kept:
                self.store(array := self.array(tensor.kind, size), self.flat(index, shape), tensor[index])
                tensor.rule, tensor.sources = self.view(array, shape, outside).rule, ()
                computed.remove(tensor)

    def view(self, array: Array, shape: Shape, steady_in: Scope) -> Tensor:
        return Tensor(shape, array.kind, lambda index: self.load(array, self.flat(index, shape), steady_in))

    def tabulated(self, shape: Shape, entries: Callable[[Index], list[Scalar]]) -> list[Tensor]:
        """Tensors whose entries are all computed here and now."""
        arrays, known = list[Array](), {}
        for index in self.each(shape):
            known[index] = entries(index)
            arrays = arrays or [self.array(each.kind, math.prod(shape)) for each in known[index]]
            for array, entry in zip(arrays, known[index], strict=True):
                self.store(array, self.flat(index, shape), entry)
        tensors = [self.view(array, shape, self.scope) for array in arrays]
        for place, tensor in enumerate(tensors):
            tensor.entries = {index: row[place] for index, row in known.items()}
        return tensors

    def settled(self, tensor: Tensor) -> Tensor:
        return self.tabulated(tensor.shape, lambda index: [tensor[index]])[0]

    def copied(self, tensor: Tensor, array: Array | None = None) -> Array:
        """An array that holds a tensor: the one given, or a new one."""
        array = array or self.array(tensor.kind, tensor.size)
        for index in self.each(tensor.shape):
            self.store(array, self.flat(index, tensor.shape), tensor[index])
        return array

    def folded(
        self, shape: Shape, start: list[Scalar], step: Callable[[Index, list[Scalar]], list[Scalar]]
    ) -> list[Scalar]:
        """values = step(index, values), for each index in order."""
        if math.prod(shape) <= MOST_UNROLLED:
            for index in self.each(shape):
                start = step(index, start)
            return start
        cells, first = [self.copied(single(each)) for each in start], self.literal(0)
        for index in self.each(shape):
            for cell, value in zip(cells, step(index, [self.load(cell, first) for cell in cells]), strict=True):
                self.store(cell, first, value)
        return [self.load(cell, first) for cell in cells]

    def reduced(
        self, shape: Shape, start: list[Scalar], entries: Callable[[Index], list[Scalar]], joined: Callable[..., Any]
    ) -> list[Scalar]:
        """totals = joined(*totals, *entries(index)) for each index in any order. The `start` changes no total."""
        if not shape or shape[-1] <= MOST_UNROLLED:
            return self.folded(shape, start, lambda index, totals: joined(*totals, *entries(index)))
        (rounds, rest), count = divmod(shape[-1], _CHAINS), len(start)

        def step(index: Index, totals: list[Scalar], chains: int = _CHAINS) -> list[Scalar]:
            totals = list(totals)
            for chain in range(chains):
                own, place = slice(chain * count, (chain + 1) * count), self.plus(self.times(index[-1], _CHAINS), chain)
                totals[own] = joined(*totals[own], *entries((*index[:-1], place)))
            return totals

        totals = self.folded((*shape[:-1], rounds), start * _CHAINS, step)
        totals = self.folded(
            shape[:-1], totals, lambda index, totals: step((*index, self.literal(rounds)), totals, rest)
        )
        while len(totals) > count:
            totals = totals[2 * count :] + joined(*totals[: 2 * count])
        return totals

    def flat(self, index: Sequence[Scalar], shape: Shape) -> Scalar:
        place = self.literal(0)
        for along, size in zip(index, shape, strict=True):
            place = self.plus(self.times(place, size), along)
        return place

    def window(self, places: Sequence[Scalar], shape: Shape) -> tuple[Index, Scalar]:
        """The nearest index of a shape to some integers, and whether they are that index."""
        index, is_inside = tuple(map(self.clamped, places, (size - 1 for size in shape))), self.literal(True, FLAG)
        for place, nearest in zip(places, index, strict=True):
            is_inside = self.both(is_inside, self.equal(place, nearest))
        return index, is_inside
