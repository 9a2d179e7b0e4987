"""Names and coordinates for a game's states and actions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sandbox_jax.core import validation

# A list of names, a list of numbers, or several named lists of numbers such as {"x": [...], "y": [...]}.
LabelsLike = Sequence[Any] | Mapping[str, Any] | np.ndarray | None


@dataclass(frozen=True)
class Labels:
    """A finite set. It is hashable, since it is part of a game's structure."""

    size: int
    names: tuple[str, ...] | None = None
    coordinates: tuple[tuple[str, tuple[float, ...]], ...] = ()

    def describe(self, index: int) -> str:
        """One member as a message names it: `3`, `1 ('infected')` or `7 (x=2, y=3)`."""
        details = [repr(self.names[index])] if self.names else []
        details += [f"{axis}={values[index]:g}" for axis, values in self.coordinates]
        return f"{index} ({', '.join(details)})" if details else str(index)


def make_labels(key: str, given: LabelsLike, size: int | None) -> Labels | None:
    """Labels from the argument `key` ("states" or "actions") and its count; None if neither is given."""
    if size is not None:
        size = validation.fixed(f"num_{key}", size, validation.COUNT)
    if given is None:
        return None if size is None else Labels(size)
    columns = given if isinstance(given, Mapping) else {"value": given}
    names, coordinates = None, []
    for axis, column in columns.items():
        # pandas holds names as objects, which a list turns back into text.
        values = np.asarray(np.asarray(column).tolist())
        if values.ndim != 1 or not len(values) or not (str(axis).isidentifier() and axis.isascii()):
            raise ValueError(
                f"{key} = {validation.shown(given)} is not allowed: it must be a list of names, a list of "
                "numbers, or a dict from ASCII words to lists of numbers."
            )
        size = size or len(values)
        if len(values) != size:
            raise ValueError(f"{key} has {len(values)} entries: it must have {size}, one for each.")
        if values.dtype.kind == "U" and columns is not given:
            names = tuple(values.tolist())
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise ValueError(f"{key} holds the name {name!r} {count} times: names must differ.")
        else:
            coordinates.append((axis, tuple(validation.finite_array(key, values).astype(float).tolist())))
    return None if size is None else Labels(size, names, tuple(coordinates))
