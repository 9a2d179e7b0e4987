"""Put the rows and columns of pandas and xarray tables in the order of a game's states and actions."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sandbox_jax.core import validation
from sandbox_jax.games.labels import Labels

STATE, ACTION, NEXT_STATE = "state", "action", "next state"
POPULATION = "population"
# An axis that has no labels of the game's, such as the places in a list of successors.
SLOT = "successor"
_ROLES = {"state": STATE, "action": ACTION, "next_state": NEXT_STATE, "next state": NEXT_STATE}

# For STATE, ACTION and POPULATION, each member's label in order.
Known = dict[str, list[Any]]


def known_labels(states: Labels | None, actions: Labels | None, populations: Sequence[str] = ()) -> Known:
    known: Known = {POPULATION: list(populations)} if populations else {}
    for role, labels in ((STATE, states), (ACTION, actions)):
        if labels is not None and labels.names:
            known[role] = list(labels.names)
        elif labels is not None and labels.coordinates:
            rows = list(zip(*(values for _, values in labels.coordinates), strict=True))
            known[role] = [row if len(row) > 1 else row[0] for row in rows]
    return known


def rank(table: Any, known: Known) -> int:
    """How many of the game's axes a table spans. A pandas index may span two or three, or a state's coordinates."""
    if hasattr(table, "axes") and validation.is_from(table, "pandas"):
        spans_states = table.index.nlevels == 1 or _key(table.index[0]) in set(map(_key, known.get(STATE, ())))
        return table.ndim + (0 if spans_states else table.index.nlevels - 1)
    inner = list(table.values()) if isinstance(table, Mapping) else table
    return 1 + getattr(inner[0], "ndim", 0) if isinstance(inner, list | tuple) and inner else getattr(table, "ndim", 0)


def matched(name: str, table: Any, roles: Sequence[str], known: Known) -> Any:
    """A labelled table as an array with the axes `roles`, in the known order. Anything else is returned as it is.

    Where the game names no states or actions, the first table to label them sets their order, in `known`.
    """
    if (parts := _parts(name, table, len(roles))) is None:
        return table
    values, titles, labels = parts
    if values.ndim != len(roles):
        return values
    orders = [order for order in itertools.permutations(range(len(roles))) if _is_plausible(order, titles, roles)]
    faults: list[ValueError] = []
    for order in orders or [tuple(range(len(roles)))]:
        # Past the first order, only labels that fit are a reason to turn a table.
        if faults and not any(
            _fits(labels[axis], role, known) for axis, role in zip(order, roles, strict=True) if order[axis] != axis
        ):
            continue
        trial = dict(known)
        try:
            places = [_places(name, labels[axis], role, trial) for axis, role in zip(order, roles, strict=True)]
        except ValueError as fault:
            faults.append(fault)
            continue
        known.update(trial)
        return _taken(values.transpose(order), places)
    raise faults[0]


def matched_param(name: str, value: Any, known: Known) -> Any:
    """An entry of `params`, with those of its axes reordered that hold just the labels of one known role."""
    if not hasattr(value, "ndim") or not (parts := _parts(name, value, value.ndim)):
        return value

    def places(labels: list[Any] | None) -> Any:
        fitting = [role for role in known if _fits(labels, role, known)]
        return _places(name, labels, fitting[0], known) if fitting else slice(None)

    return _taken(parts[0], list(map(places, parts[2])))


def _taken(values: np.ndarray, places: list[Any]) -> np.ndarray:
    for axis, chosen in enumerate(places):
        values = values[(slice(None),) * axis + (chosen,)]
    return values


def _parts(name: str, table: Any, rank: int) -> tuple[np.ndarray, list[Any], list[Any]] | None:
    """The values of a labelled table, and the title and the labels of each axis; None for any other table."""
    if not validation.is_from(table, "pandas", "xarray"):
        return None
    import pandas as pd
    import xarray as xr

    if isinstance(table, xr.DataArray):
        labels = [list(table.indexes[dim]) if dim in table.indexes else None for dim in table.dims]
        return table.values, list(table.dims), labels
    if isinstance(table, pd.Series | pd.DataFrame):
        values, axes = validation.array(name, table), table.axes
        if table.index.nlevels + table.ndim - 1 == rank > table.ndim:
            # Its rows are pairs, such as (state, action). One that is missing reads as not a number.
            levels = [table.index.unique(level) for level in range(table.index.nlevels)]
            if table.index.has_duplicates:
                raise ValueError(f"{name} has the row {table.index[table.index.duplicated()][0]!r} twice.")
            values = validation.array(name, table.reindex(pd.MultiIndex.from_product(levels)))
            axes = [*levels, *axes[1:]]
            values = values.reshape([len(axis) for axis in axes])
        return values, [axis.name for axis in axes], [list(axis) for axis in axes]
    inner = list(table.values()) if isinstance(table, Mapping) else table
    if isinstance(inner, list | tuple) and inner and all(isinstance(each, pd.Series | pd.DataFrame) for each in inner):
        first = inner[0]
        for each in inner:
            for own, others in zip(first.axes, each.axes, strict=False):
                for stray in own.symmetric_difference(others, sort=False)[:1]:
                    raise ValueError(f"{name} has the label {stray!r} in some of its tables, and not in others.")
        values = np.stack([validation.array(name, each.reindex_like(first)) for each in inner])
        # Square tables over the same labels are transition matrices, one for each action.
        is_matrix = first.ndim == 2 and set(map(_key, first.index)) == set(map(_key, first.columns))
        outer = list(table) if isinstance(table, Mapping) else None
        is_by_action = is_matrix and (outer is not None or not isinstance(first.index, pd.RangeIndex))
        titles = [ACTION if is_by_action else None, *(axis.name for axis in first.axes)]
        return values, titles, [outer, *map(list, first.axes)]
    return None


def _kind(role: str) -> str:
    return role if role in (ACTION, POPULATION) else STATE


def _fits(labels: list[Any] | None, role: str, known: Known) -> bool:
    own = known.get(_kind(role), ())
    return bool(labels) and Counter(map(_key, labels or ())) == Counter(map(_key, own))


def _is_plausible(order: Sequence[int], titles: list[Any], roles: Sequence[str]) -> bool:
    """Axes go where their titles say. Without titles, the state's stays before the next state's."""
    said = [_ROLES.get(str(titles[axis]).lower()) for axis in order]
    if any(title not in (None, role) for title, role in zip(said, roles, strict=True)):
        return False
    if SLOT in roles and order[-1] != len(order) - 1:
        return False
    return NEXT_STATE not in roles or order[0] < order[-1] or bool(said[0] or said[-1])


def _places(name: str, labels: list[Any] | None, role: str, known: Known) -> Any:
    """Where on an axis each of the game's members lies."""
    if labels is None or role == SLOT:
        return slice(None)
    kind = _kind(role)
    keys, numbers = list(map(_key, labels)), [_key(place) for place in range(len(labels))]
    if kind not in known and set(keys) != set(numbers):
        known[kind] = labels
    own = known.get(kind, range(len(labels)))
    wanted = list(map(_key, own))
    if keys == numbers != wanted and set(keys) == set(wanted):
        raise ValueError(
            f"{name} has the {kind}s 0, 1, 2, ..., which may be places or labels: put it in the order of the game's "
            f"{kind}s, {validation.shown(list(own))}, and pass its `.to_numpy()`."
        )
    # Rows that are only numbered have no labels.
    if keys in (wanted, numbers):
        return slice(None)
    places, listed = {key: place for place, key in enumerate(keys)}, validation.shown(list(own))
    members = set(wanted)
    for label, key in zip(labels, keys, strict=True):
        if key not in members:
            raise ValueError(f"{name} has the {role} {label!r}, which is not among the {kind}s {listed}.")
    for label, key in zip(own, wanted, strict=True):
        if key not in places:
            raise ValueError(f"{name} lacks the {role} {label!r}.")
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            raise ValueError(f"{name} has the {role} {labels[places[key]]!r} {count} times.")
    return np.array([places[key] for key in wanted])


def _key(label: Any) -> Any:
    """A CSV file makes text of the numbers that head its columns, and may pad a name with spaces."""
    if isinstance(label, tuple):
        return tuple(map(_key, label))
    try:
        return f"{float(label):.12g}"
    except (TypeError, ValueError):
        return str(label).strip()
