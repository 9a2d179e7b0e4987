"""A simulator's equilibrium, from tables that are estimated by calling it at every pair.

Each pass samples the tables at a mean field, solves the game that stands in for the simulator there, and moves on to
that solution. What the stand-in failed to foresee corrects its slopes, as in Broyden's method. Rough passes with few
samples come first.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import linalg, special

from sandbox_jax.core import limits, memory
from sandbox_jax.core.operators import as_float, normalised
from sandbox_jax.core.patience import Patience
from sandbox_jax.exact.solver import NOT_FINITE, NOT_FOUND, Equilibrium
from sandbox_jax.exact.stand_in import Slope, StandIn, smooth_part
from sandbox_jax.exact.trials import sampled_tables
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.sampling.backends import crowd_backend

# By default the tables take so many samples, and at least so many for each pair.
DEFAULT_SAMPLES, FEWEST_TRIALS = 2**24, 64
# The samples come in this many independent parts, whose halves show the uncertainty. A rough pass takes this share.
_PARTS, _ROUGH_SHARE = 8, 1 / 32
# Up to this many states, the slopes are measured toward each state. Past that, only the passes show them.
_MOST_STATES_PROBED = 64
# The slopes that passes have shown are kept for so many, and each kind of pass is tried so many times.
_REMEMBERED_PASSES, _MOST_ROUGH_PASSES, _MOST_FULL_PASSES = 8, 24, 8
# A state shown empty can change the game in kind, as when an epidemic dies out.
_LEAST_KEPT = 1 / 8
# A step, with its copies on the way to being counted.
_BYTES_PER_SAMPLE = 32
# Steps whose combination is this much shorter than they are depend on each other, but for rounding.
_DEPENDENT = 1e-5

Solver = Callable[[TabularGame, Any], Equilibrium]


def estimated(game: SimulatedGame, solve: Solver, guess: Any, samples: int) -> tuple[Equilibrium, TabularGame]:
    """The equilibrium that `solve(tables, guess)` finds, with its uncertainty; and the stand-in that it is of."""
    trials = -(-samples // (_PARTS * game.allowed.size))
    needed = trials * game.allowed.size * _BYTES_PER_SAMPLE
    memory.require(needed, limits.host_bytes(), f"Tables from {samples:,} samples", "Take fewer.")
    passes = _Passes(game, solve, guess)
    if not passes.part.is_whole:
        passes.settle(math.ceil(_PARTS * _ROUGH_SHARE * trials), 1, _MOST_ROUGH_PASSES)
    is_settled = passes.settle(trials, _PARTS, _MOST_FULL_PASSES)
    found, distances = passes.found, []
    # The rows of a Hadamard matrix split the parts in independent ways. A half errs from the whole as the whole does.
    for signs in linalg.hadamard(_PARTS)[1:] if found.converged and is_settled else ():
        half = sum(part for part, sign in zip(passes.parts, signs, strict=True) if sign > 0) * (2 / _PARTS)
        distances.append(_distance(solve(passes.stand_in.game(half), passes.law).mean_field, found.mean_field))
    spread = special.stdtrit(_PARTS - 1, 0.975) * np.sqrt(np.mean(np.square(distances))) if distances else np.inf
    # No answer is surer than the solver's own, nor than the last pass, if the stand-in may have been off over it.
    uncertainty = min(game.sight.count * (spread + passes.moved) + float(found.drift), 2 * game.sight.count)
    if found.converged and not is_settled:
        found = found._replace(converged=np.False_, cause=np.int32(NOT_FOUND))
    return jax.device_put(found._replace(uncertainty=as_float(uncertainty))), passes.stand_in.game()


class _Passes:
    """`settle` leaves the last `stand_in`, the `parts` of its tables, what was `found` and its `law`.

    The field of that law has `moved` so far from the anchor's.
    """

    stand_in: StandIn
    found: Any

    def __init__(self, game: SimulatedGame, solve: Solver, guess: Any) -> None:
        self._game, self._solve, self.law, self._backend = game, solve, guess, crowd_backend(game)
        self._patience, self.part = Patience(f"Solving {game.name}"), smooth_part(game)
        self._sight = sight = jax.device_get(game.sight)
        first = sight.law(game.initial_distribution, normalised(1.0 * game.allowed)) if guess is None else guess
        self._anchor: Any = sight.balanced(np.maximum(np.asarray(first, float), _LEAST_KEPT**2 * game.even_law()))
        self._corners = [each for each in sight.corners() if self._anchor[each] > 0]
        self._is_probed = self.part.needs_slopes and len(self._corners) <= _MOST_STATES_PROBED
        self._room = self._is_probed * len(self._corners) + self.part.needs_slopes * _REMEMBERED_PASSES
        self._probed, self._shown = list[Slope](), list[Slope]()

    def settle(self, trials: int, parts: int, most_passes: int) -> bool:
        """Whether passes of so many parts, each with so many trials of a pair, come to rest within their noise."""
        noise = (trials * parts) ** -0.5
        if self._is_probed:
            self._probe(math.ceil(_ROUGH_SHARE * trials * parts) if parts > 1 else trials)
        for done in range(most_passes):
            self.parts = [self._sampled(self._anchor, trials, stream) for stream in range(parts)]
            tables, field = sum(self.parts) / parts, self._sight.field(self._anchor)
            if done and self.part.needs_slopes:
                step = field - self.stand_in.anchor
                # A step that is short beside the noise shows little.
                shown = Slope(step / (step @ step + noise**2 / len(step)), self.stand_in.miss(field, tables))
                self._shown = [*self._shown, shown][-_REMEMBERED_PASSES:]
            self.stand_in = StandIn(self._game, field, tables, self._probed + self._shown, self._room)
            self.found = jax.device_get(self._solve(self.stand_in.game(), self.law))
            law = self._sight.law(self.found.mean_field, self.found.policy)
            self.moved = 0.0 if self.part.is_whole else _distance(self._sight.field(law), field)
            if self.found.cause == NOT_FINITE:
                return False
            self.law = law
            # Many laws make the same statistics, so a floor under the law would keep those from their answer.
            kept = _LEAST_KEPT if (self._sight.field(law) < _LEAST_KEPT * field).any() else 0
            self._anchor = self._sight.balanced(np.maximum(law, kept * self._anchor))
            if self.moved <= noise / 4:
                return True
            self._patience.tell(lambda: f"the last sampling of its tables moved μ by {self.moved:.2g} in L1")
        return False

    def _probe(self, trials: int) -> None:
        """Any change d of a law is Σ d(s) (e_s − μ), so a step toward each corner shows all the slopes."""
        sight, anchor, self._shown = self._sight, self._anchor, []
        plain = StandIn(self._game, sight.field(anchor), self._sampled(anchor, trials, 0), (), 0)
        shares = np.maximum(sight.count * anchor[self._corners], 1 / len(self._corners)) / 4
        points = [sight.toward(anchor, corner, share) for corner, share in zip(self._corners, shares, strict=True)]
        fields = np.array([sight.field(point) for point in points])
        directions = np.linalg.pinv(fields - plain.anchor, _DEPENDENT).T
        misses = (
            plain.miss(field, self._sampled(point, trials, 0)) for field, point in zip(fields, points, strict=True)
        )
        self._probed = list(map(Slope, directions, misses))

    def _sampled(self, law: np.ndarray, trials: int, stream: int) -> Any:
        return sampled_tables(self._game, self._backend, self._sight.of_law(law), trials, stream)


def _distance(first: Any, second: Any) -> float:
    return float(np.abs(np.asarray(first) - second).sum())
