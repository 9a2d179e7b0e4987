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
    welfare,
)
from .optimum import Optimum, WelfareGap, social_optimum, welfare_gap
from .solver import Equilibrium
from .solving import solve

__all__ = [
    "Assumptions",
    "Equilibrium",
    "Optimum",
    "WelfareGap",
    "best_response",
    "check",
    "exploitability",
    "mean_field_error",
    "policy_error",
    "population_step",
    "q_values",
    "social_optimum",
    "solve",
    "weighted_policy_error",
    "welfare",
    "welfare_gap",
]
