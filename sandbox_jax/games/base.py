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
from sandbox_jax.core.operators import Kernel, as_float, in_working_precision
from sandbox_jax.core.snapshot import Snapshot, explained, snapshot
from sandbox_jax.games import matching
from sandbox_jax.games.labels import Labels
from sandbox_jax.games.matching import ACTION, SLOT, STATE
from sandbox_jax.games.recipe import Recipe, integer_if_count

Params = Mapping[str, Any]

# A game never sees a state as quite empty, so that log μ(s) and 1/μ(s) stay finite.
SMALLEST_MASS = 1e-12
# A path holds the kernel, its thresholds, the counts of an episode and of the output, and XLA's copies.
_BYTES_PER_MOVE = 48
# Faults show most near the corners. The bound keeps a large game's checks in proportion to its tables.
_MOST_CORNERS = 32
_MASS_OFF_CORNER = 1e-4


class Game(eqx.Module):
    """A stationary mean-field game with S states and A actions.

    Attributes:
        discount: ρ.
        params: The game's own numbers, which are handed to its functions.
        initial_distribution: p₁ [S], the law of the first state.
        allowed: [S, A], whether each action may be taken.
        successor_function: Gives `successors` from `params`; None if any state may follow any other.
        rules: What entries of `params` may be, where the game says so.
        met_slots: B, if a path keeps only the moves that it has met, and B for each pair; otherwise 0.
        recipe: How to build it again, if a `rebuildable` function built it.
    """

    discount: Any
    params: dict[str, Any]
    initial_distribution: Any
    allowed: Any
    successor_function: Snapshot | None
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
            value = matching.matched_param(name, value, matching.known_labels(self.states, self.actions))
            return validation.shaped(name, validation.finite_array(name, value), old.shape, "as before")
        default = validation.FLAG if isinstance(old, bool) else validation.REAL
        return dict(self.rules, discount=validation.DISCOUNT).get(name, default)(name, value)

    def checked(self) -> Self:
        """This game, once its functions have behaved at several mean fields. Traced values pass unseen."""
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
        return matching.matched(name, table, roles, matching.known_labels(self.states, self.actions))

    def successors(self) -> Array | None:
        """The states [S, A, B] that each pair can lead to; None if the game lists none."""
        if self.successor_function is None:
            return None
        listed = jnp.asarray(self.successor_function(self.params))
        return jnp.where(jnp.asarray(self.allowed)[:, :, None], listed, 0).astype(jnp.int32)

    def arguments(self, mean_field: Array) -> tuple[Array, Params]:
        """The mean field and the params as the game's functions get them."""
        return jnp.maximum(as_float(mean_field), SMALLEST_MASS), in_working_precision(self.params)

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
                f"successors of {self.describe_pair(*fault[:2])} lists {listed[fault]}: "
                f"states run from 0 to {self.num_states - 1}."
            )

    def describe_pair(self, state: int, action: int) -> str:
        return f"state {self.states.describe(state)}, action {self.actions.describe(action)}"

    def probes(self) -> Iterator[tuple[str, np.ndarray]]:
        """Mean fields [S] to try a game at, with words for each: the centre, and near corners."""
        uniform = np.full(self.num_states, 1 / self.num_states)
        yield "at the uniform mean field", uniform
        for corner in np.unique(np.linspace(0, self.num_states - 1, _MOST_CORNERS).round().astype(int)):
            mean_field = _MASS_OFF_CORNER * uniform
            mean_field[corner] += 1 - _MASS_OFF_CORNER
            yield f"with nearly all agents in state {self.states.describe(corner)}", mean_field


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


def table_function(name: str, table: Any, params: Params, num_states: int | None = None) -> Snapshot:
    """A table, given as an array or as a function, as a function of (μ, params); without `num_states`, of params."""
    function = table if callable(table) else Partial(_constant, validation.array(name, table))
    if num_states is None:
        return snapshot(name, "params", function, params)
    return snapshot(name, "mean_field, params", function, np.ones(num_states), params)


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


def common_fields(
    states: Labels,
    actions: Labels,
    discount: Any,
    params: Params | None,
    rules: Mapping[str, validation.Rule] | None,
    initial_distribution: Any,
    allowed: Any,
    successors: Any,
    known: matching.Known,
    met_slots: int = 0,
) -> dict[str, Any]:
    """The fields of `Game` but its name, checked, with their defaults."""
    require_fit(states.size, actions.size, met_slots or (states.size if successors is None else 1))
    rules = rules or {}
    allowed = matching.matched("allowed", allowed, (STATE, ACTION), known)
    successors = matching.matched("successors", successors, (STATE, ACTION, SLOT), known)
    initial_distribution = matching.matched("initial_distribution", initial_distribution, (STATE,), known)
    params = checked_params(params, rules, known)
    shape = (states.size, actions.size)
    if initial_distribution is None:
        initial_distribution = np.full(states.size, 1 / states.size)
    initial_distribution = validation.distribution("initial_distribution", initial_distribution)
    allowed = np.ones(shape, bool) if allowed is None else validation.array("allowed", allowed)
    validation.shaped("allowed", allowed, shape, "state, action")
    if not validation.is_traced(allowed):
        if not np.isin(allowed, (0, 1)).all():
            raise ValueError(f"allowed = {validation.shown(allowed)} must hold only true and false.")
        require_actions("allowed", allowed, states)
    return {
        "discount": validation.DISCOUNT("discount", discount),
        "params": params,
        "initial_distribution": validation.shaped(
            "initial_distribution", initial_distribution, (states.size,), "state"
        ),
        "allowed": allowed.astype(bool),
        "successor_function": None if successors is None else table_function("successors", successors, params),
        "states": states,
        "actions": actions,
        "rules": tuple(rules.items()),
        "met_slots": met_slots,
    }


def require_actions(cause: str, allowed: np.ndarray, states: Labels) -> None:
    for state in np.flatnonzero(~allowed.any(-1))[:1]:
        raise ValueError(f"{cause} leaves state {states.describe(state)} no action: it needs at least one.")


def checked_params(
    params: Params | None, rules: Mapping[str, validation.Rule], known: matching.Known
) -> dict[str, Any]:
    params = {} if params is None else params
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise ValueError(f"params = {validation.shown(params)} must be a dict from names to numbers or arrays.")
    if "discount" in params:
        raise ValueError("params may not hold 'discount': give it as the game's own `discount` argument.")

    def checked(key: str, value: Any) -> Any:
        if key in rules:
            return rules[key](key, value)
        table = validation.finite_array(key, matching.matched_param(key, value, known))
        if table.ndim:
            return table
        return (validation.FLAG if table.dtype == bool else validation.REAL)(key, table)

    return {key: checked(key, value) for key, value in params.items()}
