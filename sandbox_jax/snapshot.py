"""A user's function as it stood when a game or a learner was built.

JAX knows a function by its identity, so it would go on running the first program that it made of one, whatever became
of the globals and arrays that it reads. A snapshot keeps its own program, and is known by what that computes.
"""

import contextlib
import functools
import hashlib
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from sandbox_jax import validation
from sandbox_jax.operators import in_working_precision

# Whether float64 is on, the arguments' structure, and their shapes and types.
Signature = tuple[bool, Any, tuple[jax.ShapeDtypeStruct, ...]]
# A draw that only picks a branch may come out the same many times running.
_KEYLESS_TRACES = 30


class Snapshot(eqx.Module):
    """Call it like the function. Make one with `snapshot`.

    Attributes:
        bound: The arguments and keywords of a `Partial`.
        traced: The traced values that the function closes over. As leaves, they can be differentiated through loops.
    """

    bound: tuple[tuple[Any, ...], dict[str, Any]]
    traced: list[Any]
    source: "_Source" = eqx.field(static=True)

    def __call__(self, *arguments: Any) -> Any:
        leaves, signature = _flattened(self.bound, arguments)
        return self.source.program(signature).run(self.traced, leaves)

    def digest(self, *arguments: Any) -> str:
        """What it computes from such arguments, alike in every process. It cannot see into a callback."""
        program = self.source.program(_flattened(self.bound, arguments)[1])
        return _digest(program.digest, jax.tree.leaves(in_working_precision(self.bound)))


def snapshot(name: str, call: str, function: Callable[..., Any], *arguments: Any) -> Snapshot:
    """A function's snapshot for such arguments, or a ValueError that says why JAX cannot run it.

    `name` and `call` are the function and its arguments as a message spells them.
    """
    if isinstance(function, Snapshot):
        return function
    bound: Any = ((), {})
    if isinstance(function, Partial):
        bound = jax.tree.map(_copied, (function.args, dict(function.keywords)))
        function = function.func
    with explained(name, call):
        signature = _flattened(bound, arguments)[1]
        program = _Program(function, signature)
    source = _Source(name, function, signature, program)
    _require_repeatable(source)
    return Snapshot(bound, program.traced, source)


def digest_of(function: Callable[..., Any], *arguments: Any) -> str:
    """What a function computes from arguments of these shapes, alike in every process."""
    return _Program(function, _flattened(((), {}), arguments)[1]).digest


@contextlib.contextmanager
def explained(name: str, call: str) -> Iterator[None]:
    """Turn the failure of a user's function into a ValueError with a remedy."""
    try:
        yield
    except Exception as error:
        advice = f"It is called as {name}({call})."
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            advice = "Its arguments are traced: use jax.numpy and jnp.where, not NumPy, `if` or `float`."
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(f"{name} failed with {type(error).__name__}: {cause}. {advice}") from error


class _Program:
    """A function traced once, with copies of the arrays that it read."""

    def __init__(self, function: Callable[..., Any], signature: Signature) -> None:
        float64, structure, shapes = signature

        def flat(*leaves: Any) -> Any:
            arguments, keywords = jax.tree.unflatten(structure, leaves)
            return function(*arguments, **keywords)

        # A GPU would round the factors of the function's matrix products to ten bits.
        with jax.enable_x64(float64), jax.default_matmul_precision("highest"):
            closed, outputs = jax.make_jaxpr(flat, return_shape=True)(*shapes)
            self.traced = [each for each in closed.consts if validation.is_traced(each)]
            self._constants = [_shape(each) if validation.is_traced(each) else _copied(each) for each in closed.consts]
            # While JAX's own copy of a NumPy array lives, later traces get its values and type, so that is let go.
            self._jaxpr, self._outputs = closed.replace(consts=self._constants).jaxpr, jax.tree.structure(outputs)
            # Lowering spells every number out, which a printed jaxpr does not.
            whole = jax.jit(lambda constants, leaves: self._evaluate(constants, leaves), keep_unused=True)
            text = whole.trace(list(map(_shape, closed.consts)), shapes).lower(lowering_platforms=("cpu",)).as_text()
        self.calls_back = "callback" in text
        # A callback's address differs from one process to the next.
        text = re.sub(r'backend_config = "\d+"', "", text)
        names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(structure.unflatten(shapes))]
        arrays = [each for each in self._constants if not isinstance(each, jax.ShapeDtypeStruct)]
        self.digest = _digest(f"{names}{text}", arrays)
        read = [each for equation in closed.jaxpr.eqns for each in equation.invars]
        self.ignores_key = any(
            _is_key(each.aval) and not any(each is other for other in read) for each in closed.jaxpr.invars
        )

    def run(self, traced: list[Any], leaves: list[Any]) -> Any:
        values = iter(traced)
        constants = [
            jnp.asarray(next(values), each.dtype) if isinstance(each, jax.ShapeDtypeStruct) else each
            for each in self._constants
        ]
        return jax.tree.unflatten(self._outputs, map(jnp.asarray, self._evaluate(constants, leaves)))

    def _evaluate(self, constants: list[Any], leaves: Iterable[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(self._jaxpr, constants, *leaves)


class _Source:
    """A function and its programs. Sources that compute the same are equal, and so share compiled code."""

    def __init__(self, name: str, function: Callable[..., Any], signature: Signature, program: _Program) -> None:
        self.name, self.function = name, function
        self.first: tuple[Signature, _Program] | None = signature, program
        self._programs = {signature: program}
        # The code tells apart functions that differ only in their derivatives.
        code = hash(getattr(function, "__code__", type(function)))
        self._key = (code, program.digest, uuid.uuid4() if program.calls_back or program.traced else None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self.function)

    def program(self, signature: Signature) -> _Program:
        if signature not in self._programs:
            self._require_unchanged()
            self._programs[signature] = _Program(self.function, signature)
        return self._programs[signature]

    def is_unchanged(self) -> bool:
        return self.first is None or _Program(self.function, self.first[0]).digest == self.first[1].digest

    def _require_unchanged(self) -> None:
        if not self.is_unchanged():
            raise ValueError(
                f"{self.name} must be read again, for another precision or process, but a global or an array that it "
                "reads has changed since it was given. Give it again, or pass such values in `params`."
            )

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Programs cannot be pickled, so another process makes its own from the function."""
        self._require_unchanged()
        return vars(self) | {"first": None, "_programs": {}}


@functools.lru_cache(maxsize=16)
def _require_repeatable(source: _Source) -> None:
    """Any draw but one from a JAX key is made once, while the function is traced, and then stands for all."""
    assert source.first is not None
    if not all(source.is_unchanged() for _ in range(_KEYLESS_TRACES if source.first[1].ignores_key else 1)):
        raise ValueError(
            f"{source.name} changes from one call to the next, as it would with NumPy's or Python's random numbers. "
            "JAX would draw those once for all steps. Only a simulator may be random, through jax.random and its key."
        )


def _flattened(bound: Any, arguments: tuple[Any, ...]) -> tuple[list[Any], Signature]:
    leaves, structure = jax.tree.flatten(in_working_precision(((*bound[0], *arguments), bound[1])))
    return leaves, (jax.enable_x64.value, structure, tuple(map(_shape, leaves)))


def _shape(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jnp.shape(array), jax.typeof(array).dtype)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _copied(value: Any) -> Any:
    """JAX's own arrays never change."""
    return value if isinstance(value, jax.Array | int | float) else np.array(value)


def _digest(text: str, arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(np.asarray(jax.random.key_data(array) if _is_key(jax.typeof(array)) else array).tobytes())
    return digest.hexdigest()[:16]
