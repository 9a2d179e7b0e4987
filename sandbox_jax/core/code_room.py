"""Room for compiled code. XLA maps each kernel into memory by itself, and Linux allows a process only so many maps.

A planner takes thousands. JAX keeps every program, so a few dozen sizes of game would end the process with a crash.
"""

import threading
from pathlib import Path
from typing import Any

import jax

_LIMIT, _MAPS = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
_COMPILED = "/jax/core/compile/backend_compile_duration"


class CodeRoom:
    """Counting the maps takes milliseconds, so it is done only after something has been compiled."""

    def __init__(self) -> None:
        self._has_grown, self._left, self._lock = True, 0, threading.Lock()
        jax.monitoring.register_event_duration_secs_listener(self._note)

    def make(self) -> None:
        """Let JAX forget its programs, once half of the maps that were free after it last did so are taken."""
        with self._lock:
            has_grown, self._has_grown = self._has_grown, False
            if has_grown and _LIMIT.exists() and 2 * _maps() > self._left + int(_LIMIT.read_bytes()):
                jax.clear_caches()
                self._left = _maps()

    def _note(self, event: str, duration_secs: float, **_: Any) -> None:
        if event == _COMPILED:
            self._has_grown = True


def _maps() -> int:
    return _MAPS.read_bytes().count(b"\n")


make_room = CodeRoom().make
