"""Word of long work, through the logger `sandbox_jax`. Quick work says nothing."""

import logging
import time
from collections.abc import Callable

# About when a person begins to wonder whether it hangs.
_SECONDS_BETWEEN_WORDS = 5.0
_log = logging.getLogger("sandbox_jax")


class Patience:
    """Made when some work begins."""

    def __init__(self, work: str) -> None:
        self._work, self._began = work, time.monotonic()
        self._spoke: float | None = None

    def tell(self, standing: Callable[[], str]) -> None:
        """Log how the work stands, if nothing has been heard of it for a while."""
        now = time.monotonic()
        # What comes before the first call is mostly compiling, which is no sign of long work.
        self._spoke = now if self._spoke is None else self._spoke
        if now - self._spoke >= _SECONDS_BETWEEN_WORDS:
            # Python shows no lower level unless it is asked to.
            _log.warning("%s: %s, after %.0f s.", self._work, standing(), now - self._began)
            self._spoke = now
