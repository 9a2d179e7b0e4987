"""Messages that several parts share. They import no JAX, and so neither does a report."""

import difflib
import math
from collections.abc import Collection, Iterable
from typing import Any

# Past this regret share, a policy is nearer to random play than to a best response.
_NEARLY_RANDOM = 0.5
# A statistical floor under this is rounding.
_ROUNDING = 1e-8


def known(name: Any, choices: Collection[str], what: str) -> None:
    """Refuse a name that is not among the choices, and suggest the nearest."""
    if isinstance(name, str) and name in choices:
        return
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"Unknown {what} {name!r}.{hint} Allowed: {', '.join(choices) or 'none'}.")


def all_known(names: Iterable[Any], choices: Collection[str], what: str) -> None:
    for name in names:
        known(name, choices, what)


def describe_regret(share: float) -> str:
    """A `regret_share` in words."""
    words = f"The policy gives up {share:.1%} of what random play would, against a best response (0% at Nash)."
    return words + (
        " That is closer to random play: for Nash, raise inverse_temperature." if share > _NEARLY_RANDOM else ""
    )


def describe_uncertainty(uncertainty: float) -> str:
    return (
        f"The simulator's tables are estimated, which leaves the equilibrium's μ uncertain by {uncertainty:.2g} in L1."
    )


def describe_floor(floor: float, samples: float) -> str:
    """The statistical floor at so many samples, and what it asks of the next power of ten."""
    if floor < _ROUNDING:
        return "No move that matters is random, so the statistical floor is 0."
    aim = 10.0 ** math.floor(math.log10(min(floor, 0.02) / 1.5))
    needed = float(f"{samples * (floor / aim) ** 2:.2g}")
    return (
        f"The statistical floor at {samples:,.0f} samples is {f'{floor:.2g}' if floor < 1 else 'over 1'}, and "
        f"{needed:,.0f} would bring it to {aim:g}. It is the error of μ from counting each action's moves in each "
        "state. PlanningSandbox can do better where many move alike."
    )
