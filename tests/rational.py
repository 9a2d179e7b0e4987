"""Where a chain takes a population, in exact fractions, and seeded chains that are hard to get right."""

from fractions import Fraction

import numpy as np
from scipy.sparse.csgraph import connected_components


def solved(matrix, right):
    """x with x · matrix = right, by Gauss-Jordan elimination."""
    rows = [[*column, value] for column, value in zip(zip(*matrix, strict=True), right, strict=True)]
    for place in range(len(rows)):
        pivot = next(row for row in range(place, len(rows)) if rows[row][place])
        rows[place], rows[pivot] = rows[pivot], rows[place]
        top = rows[place] = [entry / rows[place][place] for entry in rows[place]]
        for other, row in enumerate(rows):
            if other != place and row[place]:
                rows[other] = [entry - row[place] * above for entry, above in zip(row, top, strict=True)]
    return [row[-1] for row in rows]


def limit(chain, start):
    """The mean in the long run of start · chainᵗ, as fractions. Staying gets the chance that the moves leave."""
    size = len(start)
    rates = np.array([[Fraction(entry) for entry in row] for row in chain])
    rates[np.diag_indices(size)] = 0
    links = (rates != 0).astype(bool)
    rates[np.diag_indices(size)] = -rates.sum(1)
    count, member = connected_components(links, connection="strong")
    closed = [each for each in range(count) if not links[member == each][:, member != each].any()]
    passing = ~np.isin(member, closed)
    mass = np.array([Fraction(entry) for entry in start])
    if passing.any():
        mass = mass + np.array(solved(-rates[passing][:, passing], mass[passing])) @ rates[passing]
    law = np.full(size, Fraction(0))
    for inside in (member == each for each in closed):
        balance = rates[inside][:, inside]
        balance[:, 0] = Fraction(1)
        law[inside] = solved(balance, [mass[inside].sum(), *[0] * (inside.sum() - 1)])
    return law / law.sum()


def hard_chain(seed, size=12):
    """(chain, start): up to three closed classes, some periodic, transient states, and moves as rare as 1e-12."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(1, 4)
    ends = np.sort(rng.choice(np.arange(1, size + 1), classes, replace=False))
    links = np.zeros((size, size), bool)
    for inside in np.split(np.arange(ends[-1]), ends[:-1]):
        period = rng.choice([each for each in (1, 2, 3) if len(inside) % each == 0])
        in_turn = (inside[:, None] + 1 - inside) % period == 0
        links[np.ix_(inside, inside)] = in_turn & (rng.random(in_turn.shape) < 0.3)
        links[inside, np.roll(inside, -1)] = True
    for state in range(ends[-1], size):
        links[state] = rng.random(size) < 0.2
        links[state, rng.integers(state)] = True
    weights = links * rng.uniform(0.2, 1, links.shape) * 10.0 ** -rng.choice([0, 0, 0, 6, 9, 12], links.shape)
    # Some states hold their agents for long. In the others, agents move at each step, which keeps the periods.
    weights[np.diag_indices(size)] += (rng.random(size) < 0.3) * (rng.random() < 0.6)
    start = rng.random(size) * (rng.random(size) < 0.7) + 0.1 * np.eye(size)[-1]
    order = rng.permutation(size)
    return (weights / weights.sum(1, keepdims=True))[np.ix_(order, order)], (start / start.sum())[order]
