"""What a walk along a path is given, and what it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sandbox_jax.estimation.counts import Tally

# Steps whose noise is drawn at once: enough to spread XLA's cost for each call, and few enough to stay in
# cache. With the spare slot that makes 33 vectors; a power of two would put all lanes in the same cache sets.
CHUNK = 527


class Path(NamedTuple):
    """Where the agent is, or one for each population [P]. `step` counts the steps taken in this episode.

    A simulator that keeps only the moves that its path has met has those in `met` [S, A, B]: see `estimation.slots`.
    """

    key: Array
    episode: Array
    step: Array
    state: Array
    met: Array | None = None


class Block(NamedTuple):
    """Steps for which the policy and the mean field stand still.

    Attributes:
        policy: [S, A], what the agent acts on.
        mean_field: [S], where the population is. A game that sees actions is shown it playing `policy`, unless this
            is the joint law [S, A].
        steps: How many to take, at least 1.
        q_values: [S, A], a table to go on with by Q-learning at each step, if any.
        q_step: Its step size β, as an optax schedule of the episode's step t.
        notes: Any pytree, to go through the learner's `observe` with each chunk of the steps.
    """

    policy: Array
    mean_field: Array
    steps: Any
    q_values: Array | None = None
    q_step: Callable[[Array], Any] | None = None
    notes: Any = None


class Evidence(NamedTuple):
    """The counts with a block's steps added, and its `q_values` and `notes` after those steps."""

    tally: Tally
    q_values: Any
    notes: Any


class Transitions(NamedTuple):
    """[C] each. Entries past the steps taken are in range, and mean nothing."""

    states: Array
    actions: Array
    rewards: Array
    next_states: Array


class Samples(NamedTuple):
    """A chunk of consecutive steps. There is room for C, and the first `taken` were. `steps` [C] holds each one's t."""

    taken: Array
    steps: Array
    transitions: Transitions

    def real(self) -> Array:
        """[C], which of the steps were taken."""
        return jnp.arange(len(self.steps)) < self.taken


Observer = Callable[[Any, Samples], Any]
