"""A function traced once into a jaxpr that can be run again, and told from others by a digest of that jaxpr."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from sandbox_jax.core import validation
from sandbox_jax.core.operators import in_working_precision


class Signature(NamedTuple):
    """What a trace is made for: the precision, and the structure, shapes and types of (arguments, keywords)."""

    float64: bool
    structure: Any
    shapes: tuple[jax.ShapeDtypeStruct, ...]


def flattened(*arguments: Any, **keywords: Any) -> tuple[list[Any], Signature]:
    leaves, structure = jax.tree.flatten(in_working_precision((arguments, keywords)))
    return leaves, Signature(jax.enable_x64.value, structure, tuple(map(_shape, leaves)))


class Trace:
    """A function's jaxpr, with copies of the arrays that it read.

    Attributes:
        traced: The traced values that the function closes over, which `run` must be given.
        digest: Of its operations, their wiring and its arrays, but of no name. It is alike in every process.
        is_opaque: Whether it calls Python code, which the digest cannot see into.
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
        self.is_opaque = False
        inputs = [
            jax.tree_util.keystr(path)
            for path, _ in jax.tree.leaves_with_path(signature.structure.unflatten(signature.shapes))
        ]
        self.digest = digest(repr((inputs, self._described(closed))), ())
        self.ignores_key = any(validation.is_key(each.aval) for each in _unread(closed))

    def run(self, traced: list[Any], leaves: list[Any]) -> Any:
        values = iter(traced)
        constants = [
            jnp.asarray(next(values), each.dtype) if isinstance(each, jax.ShapeDtypeStruct) else each
            for each in self._constants
        ]
        results = jaxpr_as_fun(self._jaxpr.replace(consts=constants))(*leaves)
        return jax.tree.unflatten(self._outputs, map(jnp.asarray, results))

    def _described(self, value: Any) -> Any:
        """A jaxpr or an operation's parameter as nested text. Python objects, known only by address, are left out."""
        if hasattr(value, "eqns"):
            return self._described_jaxpr(value)
        if isinstance(value, np.ndarray | jax.Array):
            return str(_shape(value)) if validation.is_traced(value) else digest(f"{value.dtype}{value.shape}", [value])
        # A random generator is a tuple of functions that goes by its name.
        if isinstance(value, tuple | list) and type(value).__str__ is object.__str__:
            return [self._described(each) for each in value]
        return None if callable(value) or " at 0x" in str(value) else str(value)

    def _described_jaxpr(self, closed: Any) -> str:
        jaxpr = getattr(closed, "jaxpr", closed)
        places = {id(each): place for place, each in enumerate((*jaxpr.constvars, *jaxpr.invars))}

        def operands(variables: Iterable[Any]) -> list[Any]:
            return [
                (str(each.aval), digest("", [each.val])) if isinstance(each, Literal) else places[id(each)]
                for each in variables
            ]

        lines = [[str(each.aval) for each in jaxpr.invars], self._described(list(getattr(closed, "consts", ())))]
        for equation in jaxpr.eqns:
            name, parameters = equation.primitive.name, equation.params
            self.is_opaque |= name == "opaque_call" or ("callback" in name and "debug" not in name)
            described = {key: self._described(value) for key, value in sorted(parameters.items()) if key != "name"}
            lines.append([name, described, operands(equation.invars), [str(each.aval) for each in equation.outvars]])
            places |= {id(each): len(places) + place for place, each in enumerate(equation.outvars)}
        return digest(repr([*lines, operands(jaxpr.outvars)]), ())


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
