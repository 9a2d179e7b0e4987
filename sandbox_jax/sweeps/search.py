"""Settings spread over ranges, where a full grid would be too large."""

from collections.abc import Mapping, Sequence

import numpy as np

from sandbox_jax.core import messages, validation
from sandbox_jax.sweeps.grid import MOST_RUNS

Ranges = Mapping[str, Sequence[float]]


def search(
    count: int, *, linear: Ranges | None = None, log: Ranges | None = None, method: str = "sobol", seed: int = 0
) -> list[dict[str, float]]:
    """A list of settings for `sweep`'s grid. A larger count gives the same ones first, so a search can be extended.

    Args:
        count: How many settings.
        linear: For each name, a range (low, high) to cover evenly.
        log: The same, evenly in the logarithm.
        method: "sobol" leaves fewer gaps than "random".
        seed: Picks the points.
    """
    count = validation.fixed("count", count, validation.Number(1, MOST_RUNS, whole=True))
    messages.known(method, ("sobol", "random"), "method")
    even, logged = _checked("linear", linear, validation.REAL), _checked("log", log, validation.POSITIVE)
    for name in even.keys() & logged.keys():
        raise ValueError(f"{name} has both a linear and a log range: keep one.")
    if not (names := sorted(even | logged)):
        raise ValueError("A search needs a range under linear or log, such as inverse_temperature = [1, 30].")
    rng = np.random.default_rng(validation.fixed("seed", seed, validation.SEED))
    if method == "sobol":
        from scipy.stats import qmc

        points = qmc.Sobol(len(names), seed=rng).random_base2((count - 1).bit_length())[:count]
    else:
        points = rng.random((count, len(names)))

    def value(name: str, share: float) -> float:
        low, high = even.get(name) or logged[name]
        # Six digits are the same on every machine, so that a sweep can be resumed on another.
        rounded = float(f"{low + share * (high - low) if name in even else low * (high / low) ** share:.6g}")
        return min(max(rounded, low), high)

    return [{name: value(name, share) for name, share in zip(names, row, strict=True)} for row in points]


def _checked(kind: str, ranges: Ranges | None, rule: validation.Number) -> dict[str, list[float]]:
    if not isinstance(ranges, Mapping | None):
        raise ValueError(f"{kind} = {validation.shown(ranges)} is not allowed: it must map names to [low, high].")
    checked = {}
    for name, ends in (ranges or {}).items():
        checked[name] = [rule(f"{kind} range of {name}", end) for end in ends] if np.shape(ends) == (2,) else []
        if not checked[name] or checked[name][0] >= checked[name][1]:
            raise ValueError(f"{kind} range {name} = {validation.shown(ends)} is not allowed: it must be [low, high].")
    return checked
