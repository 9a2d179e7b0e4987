"""What every kind of game has, and the checks that they share."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from sandbox_jax.core import memory, messages, validation
from sandbox_jax.core.copies import unshared, with_fields
from sandbox_jax.core.operators import Kernel, as_float, in_working_precision, normalised
from sandbox_jax.core.snapshot import Snapshot, explained, snapshot
from sandbox_jax.games import matching, populations
from sandbox_jax.games.labels import Labels
from sandbox_jax.games.matching import STATE
from sandbox_jax.games.recipe import Recipe, integer_if_count
from sandbox_jax.games.sight import Sight

Params = Mapping[str, Any]

# A path holds the kernel, its thresholds, the counts of an episode and of the output, and XLA's copies.
_BYTES_PER_MOVE = 48
# Faults show most near the corners. The bound keeps a large game's checks in proportion to its tables.
_MOST_CORNERS = 32
_MASS_OFF_CORNER = 1e-4


class Game(eqx.Module):
    """A stationary mean-field game with S states and A actions.

    A game of P populations has a leading axis P on its tables. All the work is done on its `stacked` form.

    Attributes:
        discount: ρ.
        params: The game's own numbers, which are handed to its functions.
        initial_distribution: p₁ [S], the law of the first state.
        allowed: [S, A], whether each action may be taken.
        successor_function: Gives `successors` from `params`; None if any state may follow any other.
        sight: What its functions get as the mean field.
        rules: What entries of `params` may be, where the game says so.
        met_slots: B, if a path keeps only the moves that it has met, and B for each pair; otherwise 0.
        recipe: How to build it again, if a `rebuildable` function built it.
    """

    discount: Any
    params: dict[str, Any]
    initial_distribution: Any
    allowed: Any
    successor_function: Snapshot | None
    sight: Sight
    name: str = eqx.field(static=True)
    states: Labels = eqx.field(static=True)
    actions: Labels = eqx.field(static=True)
    rules: tuple[tuple[str, validation.Rule], ...] = eqx.field(static=True)
    met_slots: int = eqx.field(static=True, default=0, kw_only=True)
    recipe: Recipe = eqx.field(static=True, default=Recipe(), kw_only=True)

    @property
    def num_states(self) -> int:
        return self.states.size

    @property
    def num_actions(self) -> int:
        return self.actions.size

    @property
    def populations(self) -> tuple[str, ...]:
        """Their names; none for a game of a single one."""
        return self.sight.populations

    @property
    def is_apart(self) -> bool:
        """Whether its tables have an axis for populations."""
        return bool(self.populations) and not isinstance(self.states, populations.Blocks)

    def stacked(self) -> Self:
        """The same game with all its populations' states in a row, and a law's mass shared evenly among them."""
        if not self.is_apart:
            return self
        start, allowed = self.initial_distribution.ravel() / self.sight.count, populations.merged(self.allowed)
        states = populations.in_blocks(self.states, self.populations)
        return with_fields(self, initial_distribution=start, allowed=allowed, states=states)

    def apart(self) -> Self:
        """The reverse of `stacked`."""
        if self.is_apart or not self.populations:
            return self
        game = with_fields(self, states=populations.own_states(self.states))
        return with_fields(
            game, initial_distribution=game.split_law(self.initial_distribution), allowed=game.split(self.allowed)
        )

    def split(self, table: Any, axis: int = 0) -> Any:
        """A result of the stacked game in this one's form: an axis [N] becomes [P, S] if it is apart."""
        if table is None or not self.is_apart:
            return table
        return table.reshape(*table.shape[:axis], self.sight.count, -1, *table.shape[axis + 1 :])

    def split_law(self, law: Any, axis: int = 0) -> Any:
        """Likewise for μ, which then sums to 1 in each population."""
        return normalised(self.split(law, axis)) if self.is_apart else law

    def joined(self, name: str, table: Any, *roles: str) -> Any:
        """A caller's table for this game, of checked shape, as the stacked game takes it."""
        table = validation.array(name, self.matched(name, table, *roles))
        sizes = [self.num_states if role == STATE else self.num_actions for role in roles]
        if not self.is_apart:
            return validation.shaped(name, table, tuple(sizes), ", ".join(roles))
        axes = ", ".join([populations.POPULATION, *roles])
        return populations.merged(validation.shaped(name, table, (self.sight.count, *sizes), axes))

    def joined_law(self, name: str, law: Any) -> Any:
        """Likewise for μ."""
        law = self.joined(name, law, STATE)
        return law / self.sight.count if self.is_apart else law

    def even_law(self) -> Any:
        """The law [M] of agents who are spread evenly, and act at random. Like all below, it is of a stacked game."""
        states = np.full(self.num_states, 1 / self.num_states)
        return self.sight.law(states, normalised(1.0 * self.allowed)) if self.sight.sees_actions else states

    def some_mean_field(self) -> Any:
        """One that the game's functions can be called with."""
        return self.initial_distribution if self.sight.is_plain else self.sight.of_law(self.even_law())

    @property
    def settings(self) -> dict[str, Any]:
        """What `replace` and a sweep's grid may change, with the present values."""
        return {**self.params, "discount": self.discount}

    def replace(self, **settings: Any) -> Self:
        """The same game with some of its `settings` changed, and checked again."""
        messages.all_known(settings, self.settings, f"parameter of {self.name}")
        params = self.settings | {name: self.checked_setting(name, value) for name, value in settings.items()}
        return dataclasses.replace(self, discount=params.pop("discount"), params=params).checked()

    @property
    def build_arguments(self) -> dict[str, Any]:
        """What only `rebuilt` can change, such as sizes, with the present values."""
        return {name: value for name, value in self.recipe.arguments.items() if name not in self.settings}

    def rebuilt(self, **arguments: Any) -> Self:
        """The game that its function builds with some of its arguments changed. Other replaced settings stay."""
        messages.all_known(arguments, self.recipe.arguments, f"argument of {self.name}")
        if self.recipe.build is None:
            return self
        given = {name: integer_if_count(arguments.get(name, old), old) for name, old in self.recipe.arguments.items()}
        game = self.recipe.build(**given)
        replaced = {
            name: now
            for name, now in self.settings.items()
            if name not in arguments and not np.array_equal(now, self.recipe.settings[name])
        }
        return game.replace(**replaced) if replaced else game

    def checked_setting(self, name: str, value: Any) -> Any:
        """A new value for a setting, which must follow its rule or else be of the same kind as the old."""
        if name in self.build_arguments:
            # Its function checks it.
            return integer_if_count(np.asarray(value).tolist(), self.build_arguments[name])
        old = self.settings[name]
        if np.ndim(old):
            value = matching.matched_param(name, value, self._known_labels())
            return validation.shaped(name, validation.finite_array(name, value), old.shape, "as before")
        default = validation.FLAG if isinstance(old, bool) else validation.REAL
        return dict(self.rules, discount=validation.DISCOUNT).get(name, default)(name, value)

    def checked(self) -> Self:
        """This game, once its functions have behaved at several mean fields. Traced values pass unseen."""
        if self.is_apart:
            return self.stacked().checked().apart()
        shape = (self.num_states, self.num_actions, self.met_slots or self.num_states)
        if self.successor_function is not None:
            listed = blank_table("successors", self.successor_function, self.params)
            shape = (*shape[:2], max(listed.shape[-1], 1) if listed.ndim == 3 else 1)
            validation.shaped("successors", listed, shape, "state, action, successor")
            if not jnp.issubdtype(listed.dtype, jnp.integer):
                raise ValueError(f"successors holds {listed.dtype} values: they must be integer states.")
        require_fit(*shape)
        self._check_shapes(shape)
        if not validation.is_traced(self):
            with jax.ensure_compile_time_eval():
                self._check_successors()
                game = self._fitted()
                placed = jax.device_put(game)
                for where, mean_field in self.probes():
                    placed._check_values(where, as_float(mean_field))
                return game
        return self

    def counting_all_moves(self) -> Self:
        """The same game with a count for every move that might happen, if there is room for those."""
        if not self.met_slots:
            return self
        require_fit(self.num_states, self.num_actions, self.num_states)
        return with_fields(self, met_slots=0)

    def matched(self, name: str, table: Any, *roles: str) -> Any:
        """A pandas or xarray table, put in the order of this game's states and actions."""
        if self.is_apart and table is not None:
            return populations.stacked(name, table, roles, self._known_labels(), self.populations, may_share=True)
        return matching.matched(name, table, roles, self._known_labels())

    def _known_labels(self) -> matching.Known:
        return matching.known_labels(populations.own_states(self.states), self.actions, self.populations)

    def successors(self) -> Array | None:
        """The states [S, A, B] that each pair can lead to; None if the game lists none."""
        if self.successor_function is None:
            return None
        if self.is_apart:
            return self.split(self.stacked().successors()) % self.num_states
        listed = jnp.asarray(self.successor_function(self.params))
        return jnp.where(jnp.asarray(self.allowed)[:, :, None], listed, 0).astype(jnp.int32)

    def arguments(self, mean_field: Array) -> tuple[Array, Params]:
        """The mean field and the params as the game's functions get them."""
        return jnp.maximum(as_float(mean_field), self.sight.floor()), in_working_precision(self.params)

    @abc.abstractmethod
    def sketch(self, mean_field: Array, trials: int) -> tuple[Kernel, Array]:
        """A kernel and rewards [S, A] at a mean field [S]: the tables, or at least so many trial steps of each pair.

        Learners never get these.
        """

    def sketch_size(self, trials: int) -> int:
        """The trial steps that a `sketch` takes."""
        return 0

    @abc.abstractmethod
    def has_faults(self, mean_field: Array) -> Array:
        """Whether `checked` might refuse this game for its values at a mean field [S], or fit it otherwise."""

    def has_stray_successors(self) -> Any:
        return self.successor_function is not None and _stray_successors(self)[1].any()

    def _fitted(self) -> Self:
        """This game with what follows from its values: the actions that they forbid, or the slots that they need."""
        return self

    @abc.abstractmethod
    def _check_shapes(self, moves: tuple[int, int, int]) -> None:
        """Check what the functions return against the sizes (S, A, B), without running them."""

    @abc.abstractmethod
    def _check_values(self, where: str, mean_field: Array) -> None:
        """Check what the functions return at one mean field, which `where` puts into words."""

    def _check_successors(self) -> None:
        listed, faults = _stray_successors(self)
        if listed is not None and (fault := first_fault(faults)):
            raise ValueError(
                f"successors of {self.describe_pair(*fault[:2])} lists "
                f"{populations.as_given(int(listed[fault]), self.states)}: "
                f"states run from 0 to {self.sight.num_states - 1}."
            )

    def describe_pair(self, state: int, action: int) -> str:
        return f"state {self.states.describe(state)}, action {self.actions.describe(action)}"

    def probes(self) -> Iterator[tuple[str, np.ndarray]]:
        """Mean fields to try a game at, with words for each: the centre, and near corners."""
        sight, even = self.sight, np.asarray(self.even_law(), float)
        yield "at the uniform mean field", sight.of_law(even)
        corners = sight.corners()
        corners = corners[even[corners] > 0]
        for corner in corners[np.linspace(0, len(corners) - 1, min(_MOST_CORNERS, len(corners))).round().astype(int)]:
            if sight.sees_actions:
                where = f"at {self.describe_pair(*divmod(corner, self.num_actions))}"
            else:
                where = f"in state {self.states.describe(corner)}"
            yield f"with nearly all agents {where}", sight.of_law(sight.toward(even, corner, 1 - _MASS_OFF_CORNER))


@jax.jit
def _stray_successors(game: Game) -> tuple[Any, Any]:
    listed = game.successors()
    return listed, None if listed is None else (listed < 0) | (listed >= game.num_states)


def checked_game(game: Any) -> Game:
    """A caller's game, for use in the present precision."""
    if not isinstance(game, Game):
        raise ValueError(f"game = {validation.shown(game)} is not a game, such as games.congestion_grid().")
    return unshared(game)


def first_fault(faults: Array) -> tuple[int, ...] | None:
    """The index of the first True. None too if a function closes over a traced value, which hides them."""
    if validation.is_traced(faults) or not np.any(found := np.asarray(faults)):
        return None
    return tuple(map(int, np.unravel_index(found.argmax(), found.shape)))


def table_function(name: str, table: Any, params: Params, sight: Sight | None = None) -> Snapshot:
    """A table, given as an array or as a function, as a function of (μ, params); without a `sight`, of params."""
    function = table if callable(table) else Partial(_constant, validation.array(name, table))
    if sight is None:
        return snapshot(name, "params", function, params)
    return snapshot(name, "mean_field, params", function, np.ones(sight.shape), params)


def _constant(table: Array, *_: Any) -> Array:
    return table


def blank_table(name: str, function: Snapshot, *arguments: Any) -> jax.ShapeDtypeStruct:
    """The shape and type of the table that a function returns."""
    with explained(name, "mean_field, params" if len(arguments) > 1 else "params"):
        return jax.eval_shape(lambda: jnp.asarray(function(*arguments)))


def require_fit(num_states: int, num_actions: int, num_successors: int) -> None:
    sparse = " List each pair's `successors` if they are few." if num_successors == num_states else ""
    memory.require(
        _BYTES_PER_MOVE * num_states * num_actions * (num_successors + 1),
        memory.device_bytes(),
        f"One path on {num_states:,} states × {num_actions:,} actions × {num_successors:,} successors",
        f"Use a smaller game.{sparse}",
    )
