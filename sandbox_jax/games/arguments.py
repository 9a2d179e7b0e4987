"""Read the arguments that tables and simulators share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.tree_util import Partial

from sandbox_jax.core import validation
from sandbox_jax.games import matching, populations
from sandbox_jax.games.base import Params, blank_table, require_fit, table_function
from sandbox_jax.games.labels import Labels
from sandbox_jax.games.matching import ACTION, SLOT, STATE
from sandbox_jax.games.sight import Sight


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
    sight: Sight,
    met_slots: int = 0,
) -> dict[str, Any]:
    """The fields of a stacked `Game` but its name, checked, with their defaults. The states are one population's."""
    states = populations.in_blocks(states, sight.populations)
    require_fit(states.size, actions.size, met_slots or (states.size if successors is None else 1))
    rules = rules or {}
    given = {"allowed": (STATE, ACTION), "successors": (STATE, ACTION, SLOT), "initial_distribution": (STATE,)}
    allowed, successors, initial_distribution = (
        _optional_table(name, table, roles, known, sight, actions.size)
        for (name, roles), table in zip(given.items(), (allowed, successors, initial_distribution), strict=True)
    )
    params = checked_params(params, rules, known)
    if sight.populations:
        allowed = None if allowed is None else populations.merged(allowed)
        if initial_distribution is not None:
            initial_distribution = validation.distribution("initial_distribution", initial_distribution)
            initial_distribution = initial_distribution.ravel() / sight.count
        if successors is not None:
            successors = table_function("successors", successors, params)
            listed = blank_table("successors", successors, params)
            wanted = (sight.count, sight.num_states, actions.size, *listed.shape[-1:])
            validation.shaped("successors", listed, wanted, "population, state, action, successor")
            successors = Partial(populations.block_successors, successors)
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
        "sight": sight,
        "states": states,
        "actions": actions,
        "rules": tuple(rules.items()),
        "met_slots": met_slots,
    }


def _optional_table(
    name: str, table: Any, roles: tuple[str, ...], known: matching.Known, sight: Sight, num_actions: int
) -> Any:
    """In the game's order; with an axis for populations, if there are any."""
    if not sight.populations or table is None or callable(table):
        return matching.matched(name, table, roles, known)
    table = populations.stacked(name, table, roles, known, sight.populations, may_share=True)
    shape = (sight.count, sight.num_states, num_actions, table.shape[-1])[: len(roles) + 1]
    return validation.shaped(name, table, shape, ", ".join([populations.POPULATION, *roles]))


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
