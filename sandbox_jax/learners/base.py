"""What the driver asks of a learner."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from sandbox_jax.core import messages, validation
from sandbox_jax.core.operators import select
from sandbox_jax.estimation.counts import Tally
from sandbox_jax.games.sight import Sight
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.paths import Path


def is_regularised(learner: "Learner") -> bool:
    """Whether it is after the entropy-regularised equilibrium."""
    return getattr(learner, "regularised", False) is True


def setting(default: Any, rule: Callable[[str, Any], Any], *, static: bool = False) -> Any:
    """A learner's field, with the rule that checks it. A static one shapes the compiled program."""
    return eqx.field(default=default, static=static, metadata={"rule": rule})


class Progress(NamedTuple):
    """A learner's standing within an episode.

    Attributes:
        mean_field: [S], the episode's contribution to the output.
        policy: [S, A], likewise.
        q_values: [S, A], as they stand.
        tally: The episode's samples so far, from which the verdict estimates the game.
        error_bar: A 95% bound on the L1 error of `mean_field`, if the learner has one. The verdict then goes by
            that; otherwise it takes the path to follow `policy`, and holds `mean_field` against its visits.
    """

    mean_field: Array
    policy: Array
    q_values: Array
    tally: Tally
    error_bar: Array | None = None


class Learner(eqx.Module):
    """An algorithm and its settings: a pytree whose numbers are leaves, so they sweep without a recompile.

    Attributes:
        version: Saved with each run. Raise it when the same settings and seed come to give another run.
        follows_met_moves: Whether it reads its tallies by the moves that its path has met. Otherwise all are counted.
        takes_populations: Whether it keeps each population's mass apart. It then gets the stacked game, and tallies
            of one path for each population.
        inverse_temperature: λ in softmax(λQ).
        episodes: K.
        episode_length: T.
        averaged_fraction: The share of the episodes, at the end, whose mean is the output.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    follows_met_moves: ClassVar[bool] = False
    takes_populations: ClassVar[bool] = False

    inverse_temperature: Any = setting(3.0, validation.NON_NEGATIVE)
    episodes: int = setting(300, validation.COUNT, static=True)
    episode_length: int = setting(50_000, validation.COUNT, static=True)
    averaged_fraction: Any = setting(0.1, validation.PROBABILITY)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = getattr(cls, "name", cls.__name__)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "rule" not in field.metadata:
                raise ValueError(
                    f"{type(self).__name__}.{field.name} is annotated, and so a field: give it a rule, as in "
                    "setting(0.2, Number(0, 1)), or drop the annotation to make it a constant."
                )
            setattr(self, field.name, self.checked_setting(field.name, getattr(self, field.name)))

    @classmethod
    def checked_setting(cls, name: str, value: Any) -> Any:
        about = cls.__dataclass_fields__[name].metadata
        return validation.fixed(name, value, about["rule"]) if about.get("static") else about["rule"](name, value)

    @property
    def settings(self) -> dict[str, Any]:
        """What `replace` and a sweep's grid may change, with the present values."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def replace(self, **settings: Any) -> Self:
        """The same learner with some settings changed, and checked again."""
        messages.all_known(settings, self.settings, f"setting of {self.name}")
        return dataclasses.replace(self, **settings)

    @abc.abstractmethod
    def init(self, environment: Environment) -> Any:
        """The learner's state before its first step, as a pytree of arrays."""

    @abc.abstractmethod
    def advance(self, environment: Environment, state: Any, path: Path, stop: Array) -> tuple[Any, Path]:
        """Learn from the steps after `path.step` up to `stop`. At `path.step` = 0 an episode begins."""

    def advance_if(
        self, active: Array, environment: Environment, state: Any, path: Path, stop: Array
    ) -> tuple[Any, Path]:
        """`advance`, for a run that may be waiting for others in its batch. Its state must then stay as it is."""
        after, path = self.advance(environment, state, path, stop)
        return select(active, after, state), path

    @abc.abstractmethod
    def progress(self, state: Any) -> Progress: ...

    def working_entries(self, sight: Sight, num_actions: int, num_slots: int) -> int:
        """The 32-bit entries that it holds at once for one path, beside its state and a few tables."""
        return 0

    def finished(self, state: Any) -> Array:
        """Whether the run has what it came for, and should stop before its last episode."""
        return jnp.bool_(False)
