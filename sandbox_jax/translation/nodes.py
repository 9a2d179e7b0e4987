"""One operation of a StableHLO program, as the rules that translate it see it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from sandbox_jax.translation.code import Scalar, UntranslatableError
from sandbox_jax.translation.tensors import Shape, Tensor, TensorCode, single

_KINDS = {"i1": "bool", "f32": "float32", "f64": "float64"} | {
    f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def kind_of(value: Any) -> np.dtype:
    if (name := str(getattr(value.type, "element_type", value.type))) not in _KINDS:
        raise UntranslatableError(f"computes in the type {name}")
    return np.dtype(_KINDS[name])


@dataclass
class Node:
    """An operation with its operands.

    Attributes:
        is_wanted: Whether a lane needs its results. One that does not must not keep a loop going.
        run: From a region of the program, its arguments and `is_wanted`, to its results.
    """

    code: TensorCode
    operation: Any
    operands: list[Tensor]
    is_wanted: Scalar
    run: Callable[[Any, list[Tensor], Scalar], list[Tensor]]

    @property
    def shape(self) -> Shape:
        return tuple(self.operation.results[0].type.shape)

    @property
    def kind(self) -> np.dtype:
        return kind_of(self.operation.results[0])

    def result(self, rule: Callable[..., Scalar]) -> list[Tensor]:
        return [Tensor(self.shape, self.kind, rule)]

    def text(self, attribute: str) -> str:
        return str(self.operation.attributes[attribute]) if attribute in self.operation.attributes else ""

    def numbers(self, attribute: str, part: str = "") -> list[int]:
        """An attribute's integers, or those of one named part of it. What is left out has none."""
        text = self.text(attribute)
        if part:
            text = "".join(re.findall(rf"\b{part} = (\[.*?\]|\d+)", text))
        return list(map(int, re.findall(r"(?<!\w)-?\d+", text)))

    def integers(self, attribute: str) -> list[int]:
        """The entries of an attribute that is a tensor."""
        entries: Any = ir.DenseIntElementsAttr(self.operation.attributes[attribute])
        return list(entries)

    def applied(self, *numbers: Scalar) -> list[Scalar]:
        """The operation's own function of single numbers, such as the sum of a reduction."""
        return [each[()] for each in self.run(self.operation.regions[0], list(map(single, numbers)), self.is_wanted)]
