"""Where a population ends up under a Markov chain: the one place that computes stationary laws."""

from sandbox_jax.core.stationary.law import Limit, sparse_call, stationary_law

__all__ = ["Limit", "sparse_call", "stationary_law"]
