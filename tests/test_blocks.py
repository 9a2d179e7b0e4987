"""What the driver does for a learner that is written for one path and one block."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sandbox_jax as sj
from sandbox_jax.storage import checkpoints

KEY = jax.random.key(0)
# The second action pays a reward that no path may learn of, since the policy below never takes it.
GAME = sj.tabular_game(np.full((3, 2, 3), 1 / 3), [[1, 777], [2, 777], [3, 777]], discount=0.5)


class Ledger(sj.BlockLearner):
    """Writes down each block's clock and counted steps, and the largest number that it was ever shown."""

    steps: Any = sj.setting(7, sj.Number(1, 100, whole=True))

    def initial_state(self, shape, value_range):
        return {"blocks": jnp.int32(0), "lines": jnp.zeros((12, 3), jnp.int32), "largest": jnp.float32(0)}

    def begin(self, shape, state, clock):
        return sj.Block(jnp.tile(jnp.array([1.0, 0]), (3, 1)), jnp.ones(3) / 3, self.steps, notes=state["largest"])

    def observe(self, shape, notes, samples):
        return jnp.max(jnp.array([notes, *(leaf.max() for leaf in jax.tree.leaves(samples.transitions))]))

    def absorb(self, shape, state, clock, block, evidence):
        lines = state["lines"].at[state["blocks"]].set(jnp.stack([*clock, evidence.tally.visits.sum()]))
        return {"blocks": state["blocks"] + 1, "lines": lines, "largest": evidence.notes}

    def output(self, state, evidence):
        return sj.Progress(jnp.ones(3) / 3, jnp.ones((3, 2)) / 2, jnp.zeros((3, 2)), evidence.tally)


class Unbroken(Ledger):
    is_episodic = False


def lines_of(own):
    return own["lines"][: own["blocks"]].tolist()


@pytest.mark.parametrize("backend", ["scan", "auto"])
def test_blocks_end_with_their_episode_and_show_only_what_was_sampled(backend):
    own = sj.learn(GAME, Ledger(episodes=2, episode_length=16), KEY, backend=backend).state.learner.own
    assert lines_of(own) == [[k, t, counted] for k in (1, 2) for t, counted in ((1, 7), (8, 14), (15, 16))]
    assert own["largest"] == 3


@pytest.mark.parametrize("kind", [Ledger, Unbroken])
def test_snapshots_and_the_blocks_of_other_paths_are_not_seen(kind):
    def run(steps):
        learner = kind(episodes=2, episode_length=16, steps=steps)
        return sj.learn(GAME, learner, KEY, record=sj.Record(step_every=3)).state.learner.own

    batch = jax.vmap(run)(jnp.array([5, 7, 20]))
    expected = {
        Ledger: [[5, 10, 15, 16] * 2, [7, 14, 16] * 2, [16] * 2],
        Unbroken: [[5] * 6, [7] * 4, [20]],
    }
    for lane, counted in enumerate(expected[kind]):
        assert [line[2] for line in lines_of({name: leaf[lane] for name, leaf in batch.items()})] == counted


def test_an_open_block_of_a_users_learner_is_saved_and_resumed():
    learner = Unbroken(episodes=2, episode_length=16)
    fresh, paused = (jax.vmap(lambda key, k=k: sj.learn(GAME, learner, key, until=k).state)(KEY[None]) for k in (2, 1))
    assert paused.learner.taken == 2
    saved = checkpoints.stored(learner, [("{}", 0)], paused, {})
    assert {"learner.lines", "block.notes", "block.steps"} <= saved.arrays.keys()
    chex.assert_trees_all_equal(checkpoints.restored(learner, saved.runs, fresh, {}, [saved], None), paused)


def test_a_block_of_the_wrong_shape_is_named():
    class Transposed(Ledger):
        def begin(self, shape, state, clock):
            return sj.Block(jnp.ones((2, 3)) / 3, jnp.ones(3) / 3, 5)

    with pytest.raises(AssertionError, match=r"\(2, 3\).*Block"):
        sj.learn(GAME, Transposed(), KEY)


def scans_in(jaxpr, around=()):
    """For each scan, the lengths of those around it and its own."""
    for equation in jaxpr.eqns:
        within = (*around, equation.params["length"]) if equation.primitive.name == "scan" else around
        yield from [within] * (within != around)
        for inner in jax.tree.leaves(equation.params):
            yield from scans_in(inner, within) if hasattr(inner, "eqns") else ()


def test_episodes_and_the_steps_within_them_are_scans_under_vmap():
    def run(key, exploration):
        return sj.learn(GAME, sj.Sandbox(episodes=37, episode_length=101, exploration=exploration), key, backend="scan")

    jaxpr = jax.make_jaxpr(jax.vmap(run))(jax.random.split(KEY, 4), jnp.linspace(0, 0.1, 4))
    assert {(37,), (37, 101), (37, 4 * 101)} <= set(scans_in(jaxpr))


def test_a_run_longer_than_one_scan_does_every_episode_once():
    learner = Unbroken(episodes=1300, episode_length=1, steps=1)
    paused = sj.learn(GAME, learner, KEY, until=600).state
    assert paused.learner.own["blocks"] == 600
    assert sj.learn(GAME, learner, state=paused).state.learner.own["blocks"] == 1300
