"""All that needs the true model: the paper's operators, the equilibrium, and distances from it."""

from sandbox_jax.exact.assumptions import Assumptions, check
from sandbox_jax.exact.measures import (
    best_response,
    exploitability,
    mean_field_error,
    policy_error,
    population_step,
    q_values,
    weighted_policy_error,
)
from sandbox_jax.exact.solver import Equilibrium, solve

__all__ = [
    "Assumptions",
    "Equilibrium",
    "best_response",
    "check",
    "exploitability",
    "mean_field_error",
    "policy_error",
    "population_step",
    "q_values",
    "solve",
    "weighted_policy_error",
]
