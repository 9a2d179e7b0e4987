"""Where a population ends up under a Markov chain: the one place that computes stationary laws."""

from sandbox_jax.stationary.law import Limit, stationary_law

__all__ = ["Limit", "stationary_law"]
