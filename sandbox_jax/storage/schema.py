"""The names under which a checkpoint stores a run's state, whatever the code calls its parts.

Each table maps a stored name to the path of a leaf in `RunState`. Renaming a field changes only a path here. Changing
what is stored is a new format, with a step in `migrations`.
"""

from typing import Any

import jax

from sandbox_jax.learners import BlockLearner, Learner, PlanningSandbox, Sandbox
from sandbox_jax.learners.stepwise import Stepwise

_TALLY, _LEVEL = "moves visits reward_sums", "means weights variances"
_PROGRESS = "mean_field policy q_values tally.moves tally.visits tally.reward_sums error_bar"


def _under(stored: str, path: str, names: str) -> dict[str, str]:
    return {f"{stored}{name}": f"{path}{name}" for name in names.split()}


_RUN = {
    **_under("", "", "key episodes_done position met"),
    **_under("window.", "window.", "first episodes weighted_means tried"),
    **_under("window.sums.", "window.sums.", _PROGRESS),
    **_under("window.lost.", "window.lost.", _PROGRESS),
    **_under("history.", "history.", "episode mean_field policy q_values step step_q_values step_transitions"),
}
_LEARNERS: dict[type, dict[str, str]] = {
    BlockLearner: {
        **_under("block.", "learner.evidence.tally.", _TALLY),
        "block.q_values": "learner.evidence.q_values",
        "block.steps": "learner.taken",
    },
    Sandbox: {
        **_under("learner.", "learner.own.", "mean_field policy q_values pushed"),
        "learner.episode_mean_field": "learner.own.first.0",
        "learner.episode_policy": "learner.own.first.1",
    },
    PlanningSandbox: {
        **_under("learner.", "learner.", "explored allowed"),
        **_under("plan.", "learner.plan.", "number centre basis stride zoom"),
        **_under("fit.", "learner.plan.fit.", "move_slopes reward_slopes evidence flatness visits scatter"),
        **_under("fit.", "learner.plan.fit.", "arrival_slopes arrival_evidence"),
        **_under("fit.moves.", "learner.plan.fit.moves.", _LEVEL),
        **_under("fit.rewards.", "learner.plan.fit.rewards.", _LEVEL),
        **_under("answer.", "learner.plan.answer.", "point mean_field q_values level error_bar"),
        **_under("answer.tally.", "learner.plan.answer.tally.", _TALLY),
        **_under("survey.", "learner.walk.survey.", "blocks probed_moves contrasts tries earnings scatter"),
        **_under("survey.centre.", "learner.walk.survey.centre.", _TALLY),
        **_under("exploration.", "learner.walk.exploration.", "behaviour values needs"),
        **_under("block.", "learner.walk.tally.", _TALLY),
        "block.steps": "learner.walk.taken",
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
    listed = {path: name for table in tables for name, path in table.items()}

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
