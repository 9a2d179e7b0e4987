"""The N-agent game that a mean-field game stands for: playing it, deviating in it, and learning in it."""

from sandbox_jax.population.deviation import NashGap, nash_gap
from sandbox_jax.population.independent import Together, learn_together
from sandbox_jax.population.playing import Play, play

__all__ = ["NashGap", "Play", "Together", "learn_together", "nash_gap", "play"]
