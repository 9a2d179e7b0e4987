"""A claim of the paper, and the rule that judges a measured rate against its bound."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from sandbox_jax.cli.reproduce.lab import draw_band

HOLDS, HOLDS_WITH_ROOM, FAILS = "holds", "holds with room to spare", "does not hold here"
# A slope may miss its bound by the first, since bounds hide logarithms; and must beat it by the second to have room.
_SLACK, _ROOM = 0.05, 0.1
# Enough to fix a slope's interval to two decimals.
_RESAMPLES = 2000


class Claim(NamedTuple):
    subject: str
    paper: str
    measured: str
    standing: str


class Slope(NamedTuple):
    """A fitted slope, and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})".replace("-", "−")

    def standing(self, bound: float) -> str:
        return HOLDS_WITH_ROOM if self.high < bound - _ROOM else HOLDS if self.low <= bound + _SLACK else FAILS


def fitted_slope(x: np.ndarray, errors: np.ndarray) -> Slope:
    """Least squares of log₂ of the median of errors [seed, X] on x [X]; and its bootstrap over the seeds."""
    picks = np.random.default_rng(0).integers(len(errors), size=(_RESAMPLES, len(errors)))
    medians = np.median(np.concatenate([errors[None], errors[picks]]), axis=1)
    slopes = np.polyfit(x, np.log2(medians).T, 1)[0]
    return Slope(slopes[0], *np.quantile(slopes[1:], [0.025, 0.975]))


def rate_claim(
    subject: str,
    axes: Axes,
    label: str,
    x: Any,
    errors: Any,
    bound: float,
    *,
    decades: float = np.inf,
    log_x: bool = True,
) -> Claim:
    """Draw errors [seed, X] against x, with the bound's slope dashed, and judge the fit over x's last decades.

    The slope is that of log₂ error against log₂ x, or against x itself.
    """
    x, errors = np.asarray(x, float), np.asarray(errors, float)
    fitted = x >= x[-1] / 10**decades
    along = np.log2(x[fitted]) if log_x else x[fitted]
    slope = fitted_slope(along, errors[:, fitted])
    colour = draw_band(axes, x, errors, f"{label}: slope {slope}")
    axes.plot(x[fitted], np.median(errors[:, fitted][:, 0]) * 2 ** (bound * (along - along[0])), "--", color=colour)
    axes.legend(fontsize="small", title="dashed: the bound's slope", title_fontsize="small")
    axes.set(xscale="log" if log_x else "linear", yscale="log")
    return Claim(subject, f"slope ≤ {bound:.2f}".replace("-", "−"), str(slope), slope.standing(bound))


def claims_table(claims: list[Claim]) -> str:
    rows = [("Claim", "The paper", "Measured", "Standing"), ("---",) * 4, *claims]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
