"""A user's function as it stood when a game or a learner was built.

JAX knows a function by its identity, so it would go on running the first program that it made of one, whatever became
of the globals and arrays that it reads. A snapshot keeps its own program, and is known by what that computes.
"""

import contextlib
import functools
import gc
import pickle
import random
import uuid
from collections.abc import Callable, Iterator
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import Partial

from sandbox_jax.core import tracing, validation
from sandbox_jax.core.operators import in_working_precision
from sandbox_jax.core.tracing import Signature, Trace

_GENERATORS = {random.Random, np.random.Generator, np.random.RandomState}
# Under a new value of this, JAX traces a function's helpers and loop bodies again too.
_READING = jax.make_user_context()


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
        leaves, signature = tracing.flattened(*self.bound[0], *arguments, **self.bound[1])
        return self.source.trace(signature).run(self.traced, leaves)

    def digest(self, *arguments: Any) -> str:
        """What it computes from such arguments, alike in every process. It cannot see into a callback."""
        trace = self.source.trace(tracing.flattened(*self.bound[0], *arguments, **self.bound[1])[1])
        return tracing.digest(trace.digest, jax.tree.leaves(in_working_precision(self.bound)))


def snapshot(name: str, call: str, function: Callable[..., Any], *arguments: Any) -> Snapshot:
    """A function's snapshot for such arguments, or a ValueError that says why JAX cannot run it.

    `name` and `call` are the function and its arguments as a message spells them.
    """
    if isinstance(function, Snapshot):
        return function
    bound: Any = ((), {})
    # A sweep stacks leaves with NumPy, which has no keys.
    if isinstance(function, Partial) and not any(map(validation.is_key, jax.tree.leaves(function))):
        bound = jax.tree.map(tracing.copied, (function.args, dict(function.keywords)))
        function = function.func
    with explained(name, call):
        signature = tracing.flattened(*bound[0], *arguments, **bound[1])[1]
        source = _Source(name, function, signature)
    _require_repeatable(source)
    return Snapshot(bound, source.trace(signature).traced, source)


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


class _Source:
    """A function and its traces. Sources that compute the same are equal, and so share compiled code."""

    def __init__(self, name: str, function: Callable[..., Any], signature: Signature) -> None:
        self.name, self._function, self._signature = name, function, signature
        first = self._read(signature)
        self._traces, self._digest, self.ignores_key = {signature: first}, first.digest, first.ignores_key
        # The code tells apart functions that differ only in their rules for derivatives.
        code = hash(getattr(function, "__code__", type(function)))
        self._key = (code, first.digest, uuid.uuid4() if first.traced or first.is_opaque else None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self._function)

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Traces cannot be pickled, so another process makes its own from the function."""
        return vars(self) | {"_traces": {}}

    def trace(self, signature: Signature) -> Trace:
        if signature not in self._traces:
            if not self.is_unchanged():
                raise ValueError(
                    f"{self.name} had to be read again, for another precision or process, and no longer computes what "
                    "it did: a global or an array that it reads differs. Pass such values in `params`."
                )
            self._traces[signature] = self._read(signature)
        return self._traces[signature]

    def is_unchanged(self) -> bool:
        return self._read(self._signature).digest == self._digest

    def _read(self, signature: Signature) -> Trace:
        with _READING(uuid.uuid4()):
            return Trace(self._function, signature)


@functools.lru_cache(maxsize=16)
def _require_repeatable(source: _Source) -> None:
    """Any draw but one from a JAX key is made once, while the function is traced, and then stands for all."""
    # A draw that only picks a branch may come out the same twice, but it moves its generator on. A simulator that
    # ignores its key is worth the search for those.
    generators = [each for each in gc.get_objects() if type(each) in _GENERATORS] if source.ignores_key else []
    before = pickle.dumps(generators)
    if not source.is_unchanged() or pickle.dumps(generators) != before:
        raise ValueError(
            f"{source.name} changes from one call to the next, as it would with NumPy's or Python's random numbers. "
            "JAX would draw those once for all steps. Only a simulator may be random, through jax.random and its key."
        )
