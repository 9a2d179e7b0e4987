"""The names under which a checkpoint stores a run's state, whatever the code calls its parts.

Each table maps a stored name to the path of a leaf in `RunState`. Renaming a field changes only a path here. Changing
what is stored is a new format, with a step in `migrations`.
"""

from typing import Any

import jax

from sandbox_jax.learners import BlockLearner, Learner, PlanningSandbox, Sandbox
from sandbox_jax.learners.stepwise import Stepwise

_TALLY = "moves visits reward_sums"
_PROGRESS = "mean_field policy q_values tally.moves tally.visits tally.reward_sums error_bar"


def _under(stored: str, path: str, names: str) -> dict[str, str]:
    return {f"{stored}{name}": f"{path}{name}" for name in names.split()}


_RUN = {
    **_under("", "", "key episodes_done position met"),
    **_under("window.", "window.", "first episodes weighted_means tried"),
    **_under("window.sums.", "window.sums.", _PROGRESS),
    **_under("window.lost.", "window.lost.", _PROGRESS),
    **_under("history.", "history.", "episode mean_field policy q_values step step_q_values step_transitions"),
    **_under("block.", "learner.evidence.tally.", _TALLY),
    "block.q_values": "learner.evidence.q_values",
    "block.steps": "learner.taken",
}
_LEARNERS: dict[type, dict[str, str]] = {
    Sandbox: {
        **_under("learner.", "learner.own.", "mean_field policy q_values pushed"),
        "learner.episode_mean_field": "learner.own.first.0",
        "learner.episode_policy": "learner.own.first.1",
    },
    PlanningSandbox: {
        **_under("learner.", "learner.own.", "samples q_values level behaviour exploration_values explored allowed"),
        **_under("learner.counts.", "learner.own.counts.", _TALLY),
        **_under("learner.steering.", "learner.own.steering.", "anchor shown share weight residual gain"),
        **_under("learner.fluctuation.", "learner.own.fluctuation.", "recent moments past remaining"),
    },
    Stepwise: {
        **_under("learner.estimates.", "learner.own.estimates.", "mean_field q_values last_pair last_reward"),
        "learner.shown": "learner.own.shown",
    },
}
# The state of a user's own learner keeps its own names, after these.
_OWN = {"learner.own": "learner", "learner.evidence.notes": "block.notes", "learner": "learner"}


def stored_names(learner: Learner, state: Any) -> list[str | None]:
    """For each leaf of a `RunState` between episodes, its name in a checkpoint; None for one that is not stored."""
    tables = [_RUN, *(table for kind, table in _LEARNERS.items() if isinstance(learner, kind))]
    is_blockwise = isinstance(learner, BlockLearner)
    listed = {path: name for table in tables for name, path in table.items() if is_blockwise or "learner." not in path}

    def name_of(path: str) -> str | None:
        # An episodic learner has no open block between episodes.
        if (
            isinstance(learner, BlockLearner)
            and learner.is_episodic
            and path.startswith(("learner.evidence", "learner.taken"))
        ):
            return None
        if path in listed:
            return listed[path]
        prefix = next(each for each in (_OWN if is_blockwise else ["learner"]) if path.startswith(each))
        return _OWN[prefix] + path.removeprefix(prefix)

    paths = (path for path, _ in jax.tree.leaves_with_path(state))
    return [name_of(jax.tree_util.keystr(path, simple=True, separator=".")) for path in paths]
