"""The algorithms. None sees more of a game than its shape and samples."""

from sandbox_jax.learners.base import Learner, Progress, setting
from sandbox_jax.learners.blocks import BlockLearner
from sandbox_jax.learners.planning.learner import PlanningSandbox
from sandbox_jax.learners.qm_iteration import QMIteration
from sandbox_jax.learners.sandbox import Sandbox
from sandbox_jax.learners.semi_sgd import SemiSGD

LEARNERS: dict[str, type[Learner]] = {
    learner.name: learner for learner in (PlanningSandbox, Sandbox, SemiSGD, QMIteration)
}

__all__ = [
    "LEARNERS",
    "BlockLearner",
    "Learner",
    "PlanningSandbox",
    "Progress",
    "QMIteration",
    "Sandbox",
    "SemiSGD",
    "setting",
]
