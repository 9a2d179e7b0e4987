"""Many runs at once: the grid, its batches, where they run, the labelled results and their files."""

from sandbox_jax.sweeps.dry_run import dry_run
from sandbox_jax.sweeps.run import sweep
from sandbox_jax.sweeps.search import search
from sandbox_jax.sweeps.store import load

__all__ = ["dry_run", "load", "search", "sweep"]
