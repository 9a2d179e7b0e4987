"""The sweep behind tests/data/format_*/every_learner: each kind of learner, on successor lists, with all history."""

import jax
import jax.numpy as jnp

import sandbox_jax as sj

RECORD = sj.Record(every=2, policy=True, q_values=True, step_every=130, step_episode=5)


class Visitor(sj.Learner):
    """A user's own learner, on the layer of `advance`."""

    def init(self, environment):
        q_values, uniform = jnp.zeros(environment.allowed.shape), jnp.ones(environment.num_states) / 9
        return {"mean_field": uniform, "q_values": q_values, "tally": environment.empty_tally()}

    def advance(self, environment, state, path, stop):
        policy = self.progress(state).policy
        path, tally, q_values = environment.walk_q_learning(
            path, stop, policy, state["mean_field"], state["tally"], state["q_values"], lambda t: 0.1 + 0 * t
        )
        return {"mean_field": tally.visits.sum(-1) / tally.visits.sum(), "q_values": q_values, "tally": tally}, path

    def progress(self, state):
        return sj.Progress(state["mean_field"], jax.nn.softmax(state["q_values"]), state["q_values"], state["tally"])


def sweep(out, seeds=1):
    short = {"episodes": 6, "episode_length": 300}
    learners = {
        "sandbox": sj.Sandbox(**short, averaged_fraction=1),
        "planner": sj.PlanningSandbox(**short),
        "semi_sgd": sj.SemiSGD(**short, mean_field_step=0.01),
        "own policy": sj.SemiSGD(**short, mean_field_step=0.01, own_policy_target=True),
        "qm": sj.QMIteration(**short),
        "visitor": Visitor(**short),
    }
    return sj.sweep(sj.games.congestion_grid(size=3), learners, seeds, None, out, record=RECORD, errors=False)
