"""Learn stationary mean-field equilibria along a single sample path."""

from sandbox_jax import exact, games
from sandbox_jax.driver import Run, RunState, learn
from sandbox_jax.exact import Assumptions, Equilibrium, check, solve
from sandbox_jax.game import Game, SimulatedGame, TabularGame, simulated_game, tabular_game
from sandbox_jax.history import History, Record
from sandbox_jax.learners import Learner, PlanningSandbox, Progress, QMIteration, Sandbox, SemiSGD, setting
from sandbox_jax.policy_file import SavedPolicy, load_policy, save_policy
from sandbox_jax.population import NashGap, Play, Together, learn_together, nash_gap, play
from sandbox_jax.sweeps import dry_run, load, search, sweep
from sandbox_jax.validation import Flag, Number
from sandbox_jax.verdict import Verdict

__all__ = [
    "Assumptions",
    "Equilibrium",
    "Flag",
    "Game",
    "History",
    "Learner",
    "NashGap",
    "Number",
    "PlanningSandbox",
    "Play",
    "Progress",
    "QMIteration",
    "Record",
    "Run",
    "RunState",
    "Sandbox",
    "SavedPolicy",
    "SemiSGD",
    "SimulatedGame",
    "TabularGame",
    "Together",
    "Verdict",
    "check",
    "dry_run",
    "exact",
    "games",
    "learn",
    "learn_together",
    "load",
    "load_policy",
    "nash_gap",
    "play",
    "save_policy",
    "search",
    "setting",
    "simulated_game",
    "solve",
    "sweep",
    "tabular_game",
]
