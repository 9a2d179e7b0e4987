"""A sweep's programs, lowered for a device but not run."""

import jax
import numpy as np
from jax.stages import Lowered

import sandbox_jax as sj
from sandbox_jax.core.compiling import compiled_for_card
from sandbox_jax.sweeps import program
from sandbox_jax.sweeps.batches import Backlog
from sandbox_jax.sweeps.grid import make_grid
from sandbox_jax.sweeps.run import CheckedSweep


def ring():
    def step(key, state, action, mean_field, params):
        return (state + action + jax.random.randint(key, (), 0, 2)) % 3, -mean_field[state]

    return sj.simulated_game(step, num_states=3, num_actions=2, discount=0.5)


MEMORY_CASES = {
    "history": lambda: (sj.games.congestion_grid(), sj.Sandbox()),
    "matrices": lambda: (sj.games.garnet(num_states=190, num_actions=2, branching=2), sj.PlanningSandbox(episodes=2)),
    "dense": lambda: (sj.games.linear_quadratic(), sj.PlanningSandbox(episodes=2)),
    "simulator": lambda: (ring(), sj.Sandbox(episodes=2)),
}


def first_group(game, learner, seeds):
    return CheckedSweep(make_grid(game, learner, seeds, None), None, "auto", None, True, None).groups[0]


def lowered(group, backend, device):
    """The programs that advance and conclude one batch of all the group's runs."""
    sharding = jax.NamedSharding(jax.sharding.Mesh([device], "x"), jax.P())

    def placed(tree):
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree)

    batch, own = Backlog(group).take(group.run_count), group.program
    structure, *numbers = own._numbers(batch)
    states = placed(program._start.usual.eval_shape(structure, *numbers, batch.seeds, own.record))
    advance, conclude = program._advance.usual, program._conclude.usual
    yield advance.lower(structure, *placed(numbers), states._replace(backend=backend), placed(np.int32(0)))
    yield conclude.lower(structure, *placed(numbers), states, own.with_errors)


def bytes_per_path(group, backend, device):
    finish = Lowered.compile if device.platform == "cpu" else compiled_for_card
    found = [finish(each).memory_analysis() for each in lowered(group, backend, device)]
    kinds = {"argument": 1, "output": 1, "temp": 1, "alias": -1}
    totals = [sum(sign * getattr(each, f"{kind}_size_in_bytes") for kind, sign in kinds.items()) for each in found]
    return max(totals) / group.run_count
