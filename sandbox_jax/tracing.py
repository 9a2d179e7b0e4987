"""A function traced once into a program that can be run again, and told from others by a digest."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from sandbox_jax import validation
from sandbox_jax.operators import in_working_precision


class Signature(NamedTuple):
    """What a program is made for: the precision, and the structure, shapes and types of (arguments, keywords)."""

    float64: bool
    structure: Any
    shapes: tuple[jax.ShapeDtypeStruct, ...]


def flattened(*arguments: Any, **keywords: Any) -> tuple[list[Any], Signature]:
    leaves, structure = jax.tree.flatten(in_working_precision((arguments, keywords)))
    return leaves, Signature(jax.enable_x64.value, structure, tuple(map(_shape, leaves)))


class Program:
    """A function's jaxpr, with copies of the arrays that it read.

    Attributes:
        traced: The traced values that the function closes over, which `run` must be given.
        digest: What it computes, alike in every process. It cannot see into a callback.
        primitives: The names of its operations, also of those that only shape derivatives.
        ignores_key: Whether it is given a random key, and never reads it.
    """

    def __init__(self, function: Callable[..., Any], signature: Signature) -> None:
        def flat(*leaves: Any) -> Any:
            arguments, keywords = signature.structure.unflatten(leaves)
            return function(*arguments, **keywords)

        # A GPU would round the factors of the function's matrix products to ten bits.
        with jax.enable_x64(signature.float64), jax.default_matmul_precision("highest"):
            closed, outputs = jax.make_jaxpr(flat, return_shape=True)(*signature.shapes)
            self.traced = [each for each in closed.consts if validation.is_traced(each)]
            self._constants = [_shape(each) if validation.is_traced(each) else copied(each) for each in closed.consts]
            # While JAX's own copy of a NumPy array lives, later traces get its values and type, so that is let go.
            self._jaxpr, self._outputs = closed.replace(consts=self._constants), jax.tree.structure(outputs)
            text = self._lowered(list(map(_shape, closed.consts)), signature)
        # Lowering leaves large arrays out, also those of inner functions.
        jaxprs = list(_with_inner_jaxprs(closed))
        equations = [equation for jaxpr in jaxprs for equation in jaxpr.eqns]
        arrays = [each for jaxpr in jaxprs for each in getattr(jaxpr, "consts", ()) if not validation.is_traced(each)]
        arrays += [each.val for equation in equations for each in equation.invars if isinstance(each, Literal)]
        self.digest = digest(text, arrays)
        self.primitives = tuple(equation.primitive.name for equation in equations)
        self.ignores_key = any(validation.is_key(each.aval) for each in _unread(closed))

    def run(self, traced: list[Any], leaves: list[Any]) -> Any:
        values = iter(traced)
        constants = [
            jnp.asarray(next(values), each.dtype) if isinstance(each, jax.ShapeDtypeStruct) else each
            for each in self._constants
        ]
        return jax.tree.unflatten(self._outputs, map(jnp.asarray, self._evaluate(constants, leaves)))

    def _evaluate(self, constants: list[Any], leaves: list[Any]) -> Any:
        return jaxpr_as_fun(self._jaxpr.replace(consts=constants))(*leaves)

    def _lowered(self, constants: list[jax.ShapeDtypeStruct], signature: Signature) -> str:
        """The program as text, with the arguments' names, and without what may change while its meaning stays."""
        whole = jax.jit(lambda own, leaves: self._evaluate(own, leaves), keep_unused=True)
        text = whole.trace(constants, signature.shapes).lower(lowering_platforms=("cpu",)).as_text()
        places = {name: f"@{place}" for place, name in enumerate(re.findall(r"func\.func private (@[^(]+)\(", text))}
        text = re.sub(r"@[^(\n]+(?=\()", lambda found: places.get(found[0], found[0]), text)
        # That is a callback's address.
        text = re.sub(r'backend_config = "\d+"', "", text)
        paths = jax.tree.leaves_with_path(signature.structure.unflatten(signature.shapes))
        return f"{[jax.tree_util.keystr(path) for path, _ in paths]}{text}"


def reads_first_argument(function: Callable[..., Any], *arguments: Any) -> bool:
    """False only if a function never touches the first array that it is given."""
    jaxpr = jax.make_jaxpr(lambda first: function(first, *arguments[1:]))(arguments[0])
    return not _unread(jaxpr)


def _unread(jaxpr: Any) -> list[Any]:
    read = {id(each) for equation in jaxpr.eqns for each in equation.invars}
    return [each for each in jaxpr.invars if id(each) not in read]


def copied(value: Any) -> Any:
    """JAX's own arrays never change."""
    return value if isinstance(value, jax.Array | int | float) else np.array(value)


def digest(text: str, arrays: Iterable[Any]) -> str:
    running = hashlib.sha256(text.encode())
    for array in arrays:
        running.update(np.asarray(jax.random.key_data(array) if validation.is_key(array) else array).tobytes())
    return running.hexdigest()[:16]


def _shape(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jnp.shape(array), jax.typeof(array).dtype)


def _with_inner_jaxprs(jaxpr: Any) -> Iterator[Any]:
    yield jaxpr
    for equation in jaxpr.eqns:
        for value in jax.tree.leaves(equation.params):
            if hasattr(value, "eqns"):
                yield from _with_inner_jaxprs(value)
