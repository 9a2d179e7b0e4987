"""The hot loop: steps along one path, at a frozen policy and mean field."""

from sandbox_jax.rollout.backends import BACKENDS, SCAN, Backend, choose_backend, environment_of

__all__ = ["BACKENDS", "SCAN", "Backend", "choose_backend", "environment_of"]
