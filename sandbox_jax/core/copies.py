"""Quick copies of frozen dataclasses and of pytrees."""

from typing import Any

import jax
import numpy as np


def with_fields[Frozen](original: Frozen, **fields: Any) -> Frozen:
    """`dataclasses.replace` without `__init__`, and so without any check. It is a hundred times as quick."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **fields)
    return copy


def unshared[Frozen](tree: Frozen) -> Frozen:
    """With a new view of each NumPy array.

    While a program that closes over an array lives, JAX gives every use of that very object the type that it had
    there. After a change of precision, that fails, or rounds without a word.
    """
    return jax.tree.map(lambda leaf: leaf.view() if type(leaf) is np.ndarray else leaf, tree)
