from . import exact, games, report
from .core.validation import Flag, Number
from .exact.assumptions import check
from .exact.findings import Assumptions
from .exact.solver import Equilibrium
from .exact.solving import solve
from .games.base import Game
from .games.simulated import SimulatedGame, simulated_game
from .games.tabular import TabularGame, tabular_game
from .learners import BlockLearner, Learner, PlanningSandbox, Progress, QMIteration, Sandbox, SemiSGD, setting
from .population import NashGap, Play, Together, learn_together, nash_gap, play
from .run.driver import Run, RunState, learn
from .run.history import History, Record
from .run.verdict import Verdict
from .sampling.paths import Block
from .storage.policy_file import SavedPolicy, load_policy, save_policy
from .storage.store import load
from .sweeps.dry_run import dry_run
from .sweeps.run import sweep
from .sweeps.search import search

__all__ = [
    "Assumptions",
    "Block",
    "BlockLearner",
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
    "report",
    "save_policy",
    "search",
    "setting",
    "simulated_game",
    "solve",
    "sweep",
    "tabular_game",
]
