"""Messages that several parts share. They import no JAX, and so neither does a report."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any

# Past this regret share, a policy is nearer to random play than to a best response.
_NEARLY_RANDOM = 0.5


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
