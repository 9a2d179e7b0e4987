"""Programs that XLA should compile in another way than by default."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from sandbox_jax.core.validation import is_staging, is_traced

# For the outermost program on a GPU. Its loops become one CUDA graph, whose tests the card makes itself; the library's
# sort would break that up. And whatever a game's own functions add up comes out the same at every call.
GPU_OPTIONS: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_enable_cub_radix_sort": False,
    "xla_gpu_deterministic_ops": True,
}


class Jitted:
    """`jax.jit`, with two more keywords at each call.

    With `on_card` it has the `GPU_OPTIONS`. Otherwise, if `is_brief`, LLVM's optimisations are left out: that halves
    compiling, which pays where the work is slight.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.usual = jax.jit(function, **options)
        self.for_card = jax.jit(function, compiler_options=GPU_OPTIONS, **options)
        self._plain = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)

    def __call__(self, *arguments: Any, is_brief: bool = False, on_card: bool = False) -> Any:
        # Only the outermost program may have options.
        if on_card and not is_staging():
            return self.for_card(*arguments)
        return (self._plain if is_brief and not is_traced(arguments) else self.usual)(*arguments)
