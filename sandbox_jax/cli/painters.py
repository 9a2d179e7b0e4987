"""Processes that draw a run's figures side by side. They import matplotlib while the sweep is being traced."""

import contextlib
import functools
import gc
import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from sandbox_jax.core.limits import core_count

# Each takes 130 MB, and a run seldom has more figures than these and the command's own process draw in two turns.
_MOST_PAINTERS = 3


@contextlib.contextmanager
def painters() -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that begins at once on the other cores; if there are none, Python's own."""
    if not (count := min(core_count() - 1, _MOST_PAINTERS)):
        yield map
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _prepare)
    try:
        # A process starts only when there is a task for it.
        for _ in range(count):
            pool.submit(int)
        yield functools.partial(_shared_map, pool)
    finally:
        pool.shutdown(cancel_futures=True)


def _shared_map(pool: ProcessPoolExecutor, function: Callable[..., Any], *columns: Any) -> Iterator[Any]:
    """The pool works from the first call on. Once asked for the results, this process joins in from the last."""
    calls = {pool.submit(function, *arguments): arguments for arguments in zip(*columns, strict=True)}

    def results() -> Iterator[Any]:
        own = {call: function(*calls[call]) for call in reversed(calls) if call.cancel()}
        yield from (own[call] if call in own else call.result() for call in calls)

    return results()


def _prepare() -> None:
    def follow_parent(parent: Any) -> None:
        parent.join()
        os._exit(0)

    # Ctrl-C is the parent's to answer, and a parent that is killed cannot end its pool.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, args=[multiprocessing.parent_process()], daemon=True).start()
    gc.disable()
    importlib.import_module("sandbox_jax.report.figures")
    gc.freeze()
    gc.enable()
