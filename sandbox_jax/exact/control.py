"""The solver's decisions are written once, for NumPy and for JAX.

Under a transformation they are traced with all the rest. Otherwise they run in Python around three compiled programs,
which takes far less compiling, can show progress, and can be interrupted.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from sandbox_jax.core.validation import is_traced


def namespace(tree: Any) -> Any:
    return jnp if is_traced(tree) else np


def fetched[Tree](tree: Tree) -> Tree:
    """A compiled program's results as the namespace's own arrays."""
    return tree if is_traced(tree) else jax.device_get(tree)


def repeat[Tree](condition: Callable[[Tree], Any], body: Callable[[Tree], Tree], state: Tree) -> Tree:
    if is_traced(state):
        return lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state
