"""Programs whose compiling would take far longer than their work."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from sandbox_jax.core.validation import is_traced


def jit_by_work(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with one more keyword. If `is_brief`, LLVM's optimisations are left out: that halves compiling."""
    optimised = jax.jit(function, **options)
    plain = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)

    @functools.wraps(function)
    def call(*arguments: Any, is_brief: bool) -> Any:
        # Only the outermost program may have options.
        return (plain if is_brief and not is_traced(arguments) else optimised)(*arguments)

    return call
