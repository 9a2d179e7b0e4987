"""The algorithms. Each sees a game through `rollout.environment.Environment` alone."""

from sandbox_jax.learners.base import Learner, Progress, setting
from sandbox_jax.learners.planning import PlanningSandbox
from sandbox_jax.learners.sandbox import Sandbox
from sandbox_jax.learners.stepwise import QMIteration, SemiSGD

LEARNERS: dict[str, type[Learner]] = {
    learner.name: learner for learner in (PlanningSandbox, Sandbox, SemiSGD, QMIteration)
}

__all__ = ["LEARNERS", "Learner", "PlanningSandbox", "Progress", "QMIteration", "Sandbox", "SemiSGD", "setting"]
