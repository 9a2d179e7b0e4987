"""`PlanningSandbox`, and its parts: planning on an estimate, exploring, steering μ, and the error bar."""

from sandbox_jax.learners.planning.learner import PlanningSandbox

__all__ = ["PlanningSandbox"]
