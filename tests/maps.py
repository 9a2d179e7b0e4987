"""A map whose population mixes slowly, and whose reward reads log μ."""

import jax.numpy as jnp
import numpy as np

import sandbox_jax as sj

STEPS = np.array([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0]])


def two_rooms(size, walls=False):
    """A square cut by a wall with one door, a stall in each half, and a dislike of crowds. Take λ = 3.

    With `walls` the wall's cells are states too: they hold some of p₁, and can be left but never entered.
    """
    is_open = np.ones((size, size), bool)
    is_open[size // 2] = np.isin(np.arange(size), [size // 4, size // 4 + 1])
    cells = [tuple(cell) for cell in np.argwhere(is_open | walls).tolist()]
    targets = {cell: state for state, cell in enumerate(cells) if is_open[cell]}
    aimed = np.array([[targets.get((x + dx, y + dy), state) for dx, dy in STEPS] for state, (x, y) in enumerate(cells)])
    distance = np.min([abs(np.array(cells) / size - stall).sum(1) for stall in ([0.2, 0.75], [0.8, 0.7])], axis=0)

    def reward(mean_field, params):
        return (-2 * distance - 0.1 * jnp.log(len(targets) * mean_field))[:, None] - 0.02 * STEPS.any(1)[None, :]

    rows = np.broadcast_to(0.9 * np.eye(5) + 0.02, (len(cells), 5, 5))
    return sj.tabular_game(rows, reward, successors=aimed[:, None].repeat(5, 1), discount=0.95, name="two_rooms")
