"""Checks on the values that users give. Each fault is a ValueError that names key, value and remedy."""

import math
import numbers
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import jax
import numpy as np

# Rows typed to six digits, or summed in float32, miss 1 by less than this.
SUM_TOLERANCE = 1e-4
# However many rounded entries a printed row has, a larger miss is a mistake.
MOST_ROUNDING = 0.025
_PRINTED_DECIMALS = (2, 3, 4, 5)
_WHOLE = (numbers.Integral, np.bool_)


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a JAX tracer, whose value cannot be looked at yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_key(array: Any) -> bool:
    """Whether an array, or its description, holds JAX's typed random keys."""
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def shown(value: Any) -> str:
    """A value as a message quotes it: short, and free of NumPy's type names."""
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_traced(value):
        value = f"keys {value.shape}" if is_key(value) else value.tolist()
    return reprlib.repr(value)


@dataclass(frozen=True)
class Number:
    """The rule for one finite number: its range, and whether it must be whole."""

    low: float = -math.inf
    high: float = math.inf
    exclude_low: bool = False
    exclude_high: bool = False
    whole: bool = False

    def __str__(self) -> str:
        if self.whole:
            return f"a whole number from {self.low:,.0f} to {self.high:,.0f}"
        if self.high < math.inf:
            return f"a number in {'[('[self.exclude_low]}{self.low:g}, {self.high:g}{'])'[self.exclude_high]}"
        if self.low > -math.inf:
            return f"a finite number {'above' if self.exclude_low else 'of at least'} {self.low:g}"
        return "a finite number"

    def __call__(self, name: str, value: Any) -> Any:
        """The value as a Python float or int, so that 3 and 3.0 share one compiled program."""
        if isinstance(value, jax.core.Tracer) and value.shape == ():
            return value
        plain = _plain(value)
        if isinstance(plain, bool) or not isinstance(plain, int | float) or not self._admits(plain):
            raise ValueError(f"{name} = {shown(value)} is not allowed: it must be {self}.")
        return int(plain) if self.whole else float(plain)

    def _admits(self, value: float) -> bool:
        above = value > self.low if self.exclude_low else value >= self.low
        below = value < self.high if self.exclude_high else value <= self.high
        return above and below and abs(value) < 1e308 and (not self.whole or value == int(value))


@dataclass(frozen=True)
class Flag:
    """The rule for a switch."""

    def __str__(self) -> str:
        return "true or false"

    def __call__(self, name: str, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer) and value.shape == ():
            return value
        if not isinstance(_plain(value), bool):
            raise ValueError(f"{name} = {shown(value)} is not allowed: it must be {self}.")
        return bool(value)


Rule = Number | Flag

FLAG = Flag()
REAL = Number()
NON_NEGATIVE = Number(0)
POSITIVE = Number(0, exclude_low=True)
PROBABILITY = Number(0, 1)
DISCOUNT = Number(0, 1, exclude_high=True)
# Counters are 32-bit, and a block's end may lie up to 2^30 past the episode's.
COUNT = Number(1, 1e9, whole=True)
GRID_POINTS = Number(2, 1e9, whole=True)
SEED = Number(0, 2**31 - 1, whole=True)


def _plain(value: Any) -> Any:
    is_scalar_array = isinstance(value, np.ndarray | np.generic | jax.Array) and value.shape == ()
    return value.item() if is_scalar_array else value


def fixed(name: str, value: Any, rule: Rule) -> Any:
    """Apply a rule to a value that shapes the compiled program, and so cannot be traced."""
    if is_traced(value):
        raise ValueError(f"{name} shapes the compiled program: it must be {rule}, not a traced value.")
    return rule(name, value)


def optional(rule: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else rule(name, value)


def array(name: str, value: Any) -> Any:
    """A copy of a table of numbers, as a NumPy array, which keeps float64 until a run picks its precision."""
    if is_traced(value):
        return jax.numpy.asarray(value)
    try:
        table = np.array(value)
    except ValueError:
        raise ValueError(f"{name} = {shown(value)} is not allowed: its rows differ in length.") from None
    if table.dtype.kind in "biuf":
        return table
    import pandas as pd

    # Fractions, decimals and the entries of pandas' nullable columns reach NumPy as objects.
    cells = [np.nan if each is pd.NA else each for each in table.flat]
    if table.dtype == object and cells and all(isinstance(each, numbers.Real | Decimal | np.bool_) for each in cells):
        return np.array([each if isinstance(each, _WHOLE) else float(each) for each in cells]).reshape(table.shape)
    if isinstance(value, pd.DataFrame | pd.Series):
        # Text in one cell makes text of its whole column.
        column = pd.Series(table.ravel(), dtype=object)
        for cell in column[pd.to_numeric(column, errors="coerce").isna() & column.notna()][:1]:
            raise ValueError(f"{name} holds {cell!r}: it must hold numbers only.")
    raise ValueError(f"{name} = {shown(value)} is not allowed: it must hold numbers only.")


def is_from(value: Any, *packages: str) -> bool:
    """Whether a value, or any of its entries, is of a type of these packages. Asking so imports none of them."""
    entries: Any = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    entries = value.flat if isinstance(value, np.ndarray) and value.dtype == object else entries
    kinds = {type(value), *map(type, entries)}
    return any(base.__module__.partition(".")[0] in packages for kind in kinds for base in kind.__mro__)


def unrounded(table: Any) -> Any:
    """Probabilities [..., N], with each row scaled to a sum of 1 if it misses that only by its printed decimals."""
    if is_traced(table) or not table.ndim or table.dtype.kind != "f":
        return table
    with np.errstate(invalid="ignore"):
        sums = table.sum(-1, dtype=float)
        suspect = (abs(sums - 1) > SUM_TOLERANCE / 2) & (abs(sums - 1) <= MOST_ROUNDING)
    if not suspect.any():
        return table
    table, rows, misses = table.copy(), table[suspect], abs(sums[suspect] - 1)
    explained = np.zeros(len(rows), bool)
    for decimals in _PRINTED_DECIMALS:
        is_printed = (abs(rows - rows.round(decimals)) < 1e-7).all(-1)
        explained |= is_printed & (misses < np.count_nonzero(rows, axis=-1) * 10.0**-decimals / 2 - 1e-7)
    table[suspect] = rows / np.where(explained, sums[suspect], 1)[:, None]
    return table


def finite_array(name: str, value: Any) -> Any:
    table = array(name, value)
    if not is_traced(table) and not np.isfinite(table).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(table)))[0].tolist()
        raise ValueError(f"{name} is not finite at index {index}: every entry must be a finite number.")
    return table


def q_table(name: str, value: Any) -> Any:
    """Q-values as a run or `solve` returns them: finite, or −∞ for an action that is not allowed."""
    table = array(name, value).astype(float)
    if not is_traced(table):
        finite_array(name, table.clip(min=0))
    return table


def distribution(name: str, value: Any) -> Any:
    """An array whose last axis holds probabilities that sum to 1."""
    table = unrounded(finite_array(name, value).astype(float))
    if table.ndim == 0:
        raise ValueError(f"{name} = {shown(value)} is not allowed: it must be an array of probabilities.")
    if not is_traced(table):
        rows = table.reshape(-1, table.shape[-1] or 1)
        for index in np.flatnonzero((rows < 0).any(-1) | (abs(rows.sum(-1) - 1) > SUM_TOLERANCE))[:1]:
            where = f"{name}[{index}]" if table.ndim > 1 else name
            raise ValueError(
                f"{where} = {shown(rows[index])} sums to {rows[index].sum():.6g}: "
                "its entries must be at least 0 and sum to 1."
            )
    return table / table.sum(-1, keepdims=True)


def shaped(name: str, table: Any, shape: tuple[int, ...], axes: str) -> Any:
    if table.shape != shape:
        hint = " Its axes seem to be in another order." if sorted(table.shape) == sorted(shape) else ""
        raise ValueError(f"{name} has shape {table.shape}: it must be {shape}, that is [{axes}].{hint}")
    return table
