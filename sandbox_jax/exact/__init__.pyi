from .assumptions import check
from .findings import Assumptions
from .measures import (
    best_response,
    exploitability,
    mean_field_error,
    policy_error,
    population_step,
    q_values,
    weighted_policy_error,
)
from .solver import Equilibrium
from .solving import solve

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
