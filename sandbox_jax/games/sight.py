"""What a game sees of the population: the law of its states, that of its states and actions, or a few statistics.

Each is linear in the joint law m(s, a) = μ(s) π(a | s). The code holds it in three forms:

- The *law* [M] is what the sight depends on: μ, or m laid flat. Any law can be shown, so learners probe with these.
- The *mean field* is what the game's functions get: [S], [S, A] or [D], after an axis P if there are populations.
- The *field* [K] is that laid flat, as numbers from 0 to 1 / P. Solvers take it as their unknown.

Several populations are one game of N = P · S states, in blocks that no move joins. Each holds 1 / P of a law's mass.
"""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core.operators import as_float, normalised, row_sums

STATES, PAIRS = "states", "states_and_actions"
# A game never sees a state as quite empty, so that log μ(s) and 1/μ(s) stay finite.
SMALLEST_MASS = 1e-12


class Sight(eqx.Module):
    """The methods take NumPy's arrays as well as JAX's.

    Attributes:
        num_states: S, of one population.
        num_actions: A, or 0 if the game sees only states.
        table: [N, A, D], whose means over each population are the statistics; None if the game sees a law.
        statistics: Their names, if they have any.
        populations: Their names; none for a game of a single one.
    """

    num_states: int = eqx.field(static=True)
    num_actions: int = eqx.field(static=True, default=0)
    table: Any = None
    statistics: tuple[str, ...] = eqx.field(static=True, default=())
    populations: tuple[str, ...] = eqx.field(static=True, default=())

    @property
    def count(self) -> int:
        """P."""
        return len(self.populations) or 1

    @property
    def sees_actions(self) -> bool:
        return self.num_actions > 0

    @property
    def is_plain(self) -> bool:
        """Whether the law, the mean field and the field are all μ."""
        return not (self.sees_actions or self.populations)

    @property
    def leading(self) -> tuple[int, ...]:
        """The axis P, if there is one."""
        return (self.count,) if self.populations else ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The mean field's."""
        if self.table is not None:
            return *self.leading, self.table.shape[-1]
        return *self.leading, self.num_states, *[self.num_actions] * self.sees_actions

    @property
    def field_size(self) -> int:
        return math.prod(self.shape)

    @property
    def law_size(self) -> int:
        return self.count * self.num_states * max(self.num_actions, 1)

    def law(self, states: Any, policy: Any) -> Any:
        """[M], from μ [N] and π [N, A]."""
        return (states[:, None] * policy).ravel() if self.sees_actions else states

    def states(self, law: Any) -> Any:
        """μ [N], from a law."""
        return row_sums(law.reshape(-1, self.num_actions)) if self.sees_actions else law

    def of_law(self, law: Any) -> Any:
        """The mean field that a law makes."""
        return self.shown(law) if self.table is None else self._means(law, self.table).reshape(self.shape)

    def seen(self, states: Any, policy: Any) -> Any:
        """The mean field that μ [N] and π [N, A] make."""
        return self.of_law(self.law(states, policy))

    def statistics_of(self, states: Any, policy: Any) -> Any:
        """The same if it consists of statistics, and otherwise None."""
        return None if self.table is None else self.seen(states, policy)

    def field(self, law: Any) -> Any:
        """[K], linear in a law [M]. A statistic counts from its least value, as a share of its range."""
        if self.table is None:
            return law
        least, span = self._bounds()
        return self._means(law, (self._tables() - least[:, None]) / span[:, None]).ravel() / self.count

    def shown(self, field: Any) -> Any:
        """The mean field that a field [K] stands for."""
        if self.is_plain:
            return field
        if self.table is None:
            return (self.count * field).reshape(self.shape)
        least, span = self._bounds()
        return (least + span * self.count * field.reshape(span.shape)).reshape(self.shape)

    def kept(self, field: Array) -> Array:
        """A field near a solver's trial point [K], which may lie where the game is not defined."""
        return self.balanced(jnp.maximum(field, 0)) if self.table is None else jnp.clip(field, 0, 1 / self.count)

    def floor(self) -> Any:
        """The least that the game is shown. A statistic has a floor if its least value is 0, as a share's is."""
        if self.table is None:
            return SMALLEST_MASS
        least, span = self._bounds()
        return as_float(jnp.where(least == 0, SMALLEST_MASS * span, -jnp.inf)).reshape(self.shape)

    def totals(self, numbers: Any) -> Any:
        """For each of some numbers [..., N] or [..., M], its population's sum, in a shape that broadcasts to theirs."""
        if not self.populations:
            return numbers.sum(-1, keepdims=True)
        return self.by_population(numbers).sum(-1).repeat(numbers.shape[-1] // self.count, -1)

    def by_population(self, numbers: Any) -> Any:
        """[..., N] to [..., P, S], with P = 1 for a single population; and likewise for a law."""
        return numbers.reshape(*numbers.shape[:-1], self.count, -1)

    def balanced(self, weights: Any) -> Any:
        """Weights [N] or [M], scaled so that each population has 1 / P."""
        return weights / (self.count * self.totals(weights)) if self.populations else normalised(weights)

    def mean(self, states: Any, numbers: Any) -> Any:
        """Each population's mean of numbers [N] under μ [N]: [P], or a scalar."""
        return self.count * self.by_population(states * numbers).sum(-1).reshape(self.leading)

    def members(self, size: int) -> np.ndarray:
        """[P, size], 1 where an entry of μ or of a law belongs to each population."""
        return np.eye(self.count).repeat(size // self.count, 1)

    def corners(self) -> np.ndarray:
        """The entries of a law where all that is seen is at an extreme: all of them, or two for each statistic."""
        if self.table is None:
            return np.arange(self.law_size)
        tables = np.asarray(self._tables())
        return np.unique([tables.argmin(1), tables.argmax(1)] + tables.shape[1] * np.arange(self.count)[:, None])

    def toward(self, law: np.ndarray, corner: int, share: float) -> np.ndarray:
        """A law [M] with a share of one population moved to one of its entries."""
        moved = law * (1 - share * self.members(len(law))[corner * self.count // len(law)])
        moved[corner] += share / self.count
        return moved

    def _tables(self) -> Any:
        return self.table.reshape(self.count, -1, self.table.shape[-1])

    def _means(self, law: Any, table: Any) -> Any:
        """[P, D]."""
        return self.count * (self.by_population(law)[:, :, None] * table.reshape(self._tables().shape)).sum(1)

    def _bounds(self) -> tuple[Any, Any]:
        """[P, D] each: the least value of each statistic, and its range; 1 for a constant."""
        least = self._tables().min(1)
        span = self._tables().max(1) - least
        return least, span + (span == 0)
