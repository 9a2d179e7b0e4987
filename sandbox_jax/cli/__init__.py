"""The `sandbox-jax` command, its configs, and the docs' experiments."""

import contextlib
import gc
import os

from sandbox_jax.core.disk import cache_folder

# A sweep's programs take 1 to 2 MB. JAX lists the whole cache at each write, so a far larger one would be slow.
_MOST_PROGRAM_BYTES = 100_000_000
# Importing and tracing make millions of objects that stay alive, which the collector would go over again and again.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    """Set up the process, which the library itself must never do, and run the command."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Processes that this one starts must not take a user's signal.py or queue.py for Python's own.
    os.environ["PYTHONSAFEPATH"] = "1"
    from sandbox_jax.cli.commands import app

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # The cache only saves time, so a home that cannot be written is no reason to stop.
        with contextlib.suppress(OSError):
            _keep_programs()
    try:
        app(prog_name="sandbox-jax")
    finally:
        gc.freeze()


def _keep_programs() -> None:
    """Turn on JAX's cache of compiled programs. With a bound, JAX locks it, and drops the least recently used."""
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder := cache_folder() / "programs").mkdir(mode=0o700, exist_ok=True)
    # What the folder holds is run as code, so nobody else may be able to write it.
    if (about := folder.stat()).st_uid != os.getuid() or about.st_mode & 0o022 or not os.access(folder, os.W_OK):
        return
    # JAX writes an entry's time after the entry. It would never replace one that a kill or a full disk cut short.
    names = {path.name for path in folder.iterdir()}
    for name in names:
        if name.endswith("-cache") and name.removesuffix("-cache") + "-atime" not in names:
            (folder / name).unlink(missing_ok=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_PROGRAM_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
