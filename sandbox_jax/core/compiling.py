"""Programs that XLA should compile in another way than by default."""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.stages import Compiled, Lowered

from sandbox_jax.core.validation import is_traced

# Whatever a game's own functions add up comes out the same at every call. And XLA's own sort can be part of a CUDA
# graph, which that of NVIDIA's library cannot.
_ON_CARD: dict[str, Any] = {"xla_gpu_deterministic_ops": True, "xla_gpu_enable_cub_radix_sort": False}
# A loop counts as one operation, however much it holds, so no program is too small for a graph.
_LOOPS_IN_GRAPH: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}
_LAUNCH_NOTHING = {"parameter", "get-tuple-element", "bitcast", "constant"}
# A sweep has four programs for each size of game and batch, on each card.
_MOST_KEPT = 256


def compiled_for_card(lowered: Lowered, **options: Any) -> Compiled:
    """With its loops in one CUDA graph, whose tests the card makes itself, wherever that is safe.

    XLA orders such a test after the loop's body only by way of the kernels that compute it. A test that merely reads
    a flag has none, and would race with the body. So a program that has one keeps its loops on the host.
    """
    compiled = lowered.compile(_ON_CARD | _LOOPS_IN_GRAPH | options)
    return compiled if _computes_every_test(compiled.as_text() or "") else lowered.compile(_ON_CARD | options)


def _computes_every_test(program: str) -> bool:
    bodies = dict(re.findall(r"(?ms)^(%?[\w.-]+) \(.*?\{$(.*?)^\}", program))
    tests = (bodies.get(name, "") for name in re.findall(r" while\(.*?condition=(%?[\w.-]+)", program))
    return bool(program) and all(set(re.findall(r" ([a-z-]+)\([%\w]", test)) - _LAUNCH_NOTHING for test in tests)


class Jitted:
    """`jax.jit`, with two more keywords at each call.

    With `on_card` it is `compiled_for_card`, and its arrays must be on the default device. Otherwise, if `is_brief`,
    LLVM's optimisations are left out: that halves compiling, which pays where the work is slight.
    """

    def __init__(self, function: Callable[..., Any], static_argnums: tuple[int, ...] = (), **options: Any) -> None:
        functools.update_wrapper(self, function)
        jitted = functools.partial(jax.jit, function, static_argnums=static_argnums, **options)
        self.usual, self._plain = jitted(), jitted(compiler_options={"xla_backend_optimization_level": 0})
        self._static = static_argnums
        self._shelf: Callable[..., list[Compiled]] = functools.lru_cache(_MOST_KEPT)(lambda *_: [])

    def __call__(self, *arguments: Any, is_brief: bool = False, on_card: bool = False) -> Any:
        if not on_card:
            # Only the outermost program may have options.
            return (self._plain if is_brief and not is_traced(arguments) else self.usual)(*arguments)
        return self.for_card(*arguments)(*self._arrays(arguments))

    def for_card(self, *arguments: Any) -> Compiled:
        leaves, structure = jax.tree.flatten(self._arrays(arguments))
        static = (jax.enable_x64.value, jax.default_device.value, *(arguments[place] for place in self._static))
        if not (shelf := self._shelf(*static, structure, *map(jax.typeof, leaves))):
            shelf.append(compiled_for_card(self.usual.lower(*arguments)))
        return shelf[0]

    def _arrays(self, arguments: tuple[Any, ...]) -> list[Any]:
        return [each for place, each in enumerate(arguments) if place not in self._static]
