"""What `check` finds, and the same in plain words."""

import dataclasses
import math

import numpy as np

from sandbox_jax.core.messages import describe_floor, describe_regret, describe_uncertainty
from sandbox_jax.exact.solver import CAUSES, Equilibrium
from sandbox_jax.games.base import Game
from sandbox_jax.learners import Learner, Sandbox

# A mean field this close in L1 to its limit counts as mixed.
MIXED = 0.02
# Far more than the step sizes of any run add up to.
MOST_MIXING_STEPS = 20_000
_MOST_LISTED = 5
# A rate this near 0 is that of a line of equilibria, as several closed classes make.
_NEUTRAL = 1e-5


@dataclasses.dataclass(frozen=True)
class Assumptions:
    """What `check` finds. Print it for the same in words.

    Attributes:
        equilibria: The distinct equilibria found. The first, from p₁, is the one the rest describes.
        solved: Whether any was found. If not, `equilibria` holds the solver's best attempt.
        classes: The communicating classes, as arrays of states, under all allowed actions.
        closed: For each class, whether no action leaves it.
        contraction: The largest ‖F(μ) − F(μ')‖₁ / ‖μ − μ'‖₁ seen for F(μ) = Γ₂(Γ₁(μ), μ). This is a lower
            bound on the paper's d₁d₂ + d₃, which its proof needs below 1.
        growth: For each equilibrium, the largest real part of an eigenvalue of F's Jacobian, less 1. Small steps
            approach an equilibrium at this rate if it is negative. NaN past 500 states.
        mixing_time: The steps of Γ₂, taken in small pieces at the equilibrium's policy, that bring the
            learner's first μ within 0.02 of the equilibrium; ∞ if 20,000 do not.
        covered_steps: What `Sandbox`'s steps on μ add up to; NaN for another learner, like `lag`.
        lag: The L1 distance that is left after those.
        broken_conditions: The theory's conditions on the learner's constants that these do not meet.
        statistical_floor: The L1 error of μ that the noise of counted moves leaves after the learner's samples, if
            those are spent as well as can be. NaN past 2,000 states.
    """

    game: Game
    learner: Learner
    starts: int
    equilibria: list[Equilibrium]
    solved: bool
    classes: list[np.ndarray]
    closed: list[bool]
    contraction: float
    growth: list[float]
    mixing_time: float
    covered_steps: float
    lag: float
    broken_conditions: list[str]
    statistical_floor: float

    def __str__(self) -> str:
        findings = [
            self._classes(),
            self._equilibria(),
            (f"Regret: {describe_regret(float(self.equilibria[0].regret_share))}", ""),
            self._contraction(),
            self._mixing(),
        ]
        if math.isfinite(self.statistical_floor):
            samples = self.learner.episodes * self.learner.episode_length
            findings.append((f"Samples: {describe_floor(self.statistical_floor, samples)}", ""))
        if uncertainty := float(self.equilibria[0].uncertainty):
            unseen = "The other findings are those of the tables near it, which lack any move too rare to be sampled."
            findings.insert(0, (f"Tables: {describe_uncertainty(uncertainty)} {unseen}", ""))
        if isinstance(self.learner, Sandbox):
            findings.append(self._constants(self.learner))
        doubts = [doubt for _, doubt in findings if doubt]
        outlook = "Expect " + ("; ".join(doubts) if doubts else "runs to converge to the equilibrium") + "."
        title = f"{self.game.name} at inverse_temperature = {self.learner.inverse_temperature:g}"
        return "\n".join([title, *(f"- {finding}" for finding, _ in findings), outlook])

    # Each of these gives a finding, and what to expect from it if that is trouble.

    def _classes(self) -> tuple[str, str]:
        if len(self.classes) == len(self.game.populations) > 1:
            return "Classes: in each population every state can reach every other, as the paper assumes.", ""
        if len(self.classes) == 1:
            return "Classes: every state can reach every other, as the paper assumes.", ""
        closed = [states for states, flag in zip(self.classes, self.closed, strict=True) if flag]
        left = [states for states, flag in zip(self.classes, self.closed, strict=True) if not flag]
        finding = f"Classes: {len(self.classes)} communicating classes, of which {len(closed)} closed."
        if left:
            finding += (
                f" A path leaves states {self._listed(np.concatenate(left))} for good, and learns no policy there."
            )
        if len(closed) == self.game.sight.count:
            return finding, ""
        shown = "; ".join(map(self._listed, closed[:_MOST_LISTED])) + ("; ..." if len(closed) > _MOST_LISTED else "")
        return (
            f"{finding} Closed: {shown}.",
            "each path to end in one closed class, and its run not to converge if agents live in another",
        )

    def _listed(self, states: np.ndarray) -> str:
        more = f" and {len(states) - _MOST_LISTED:,} more" if len(states) > _MOST_LISTED else ""
        return "{" + ", ".join(map(self.game.states.describe, states[:_MOST_LISTED])) + more + "}"

    def _equilibria(self) -> tuple[str, str]:
        if not self.solved:
            best = self.equilibria[0]
            finding = f"Equilibria: none found; the best had residual {best.residual:.1e} and drift {best.drift:.1e}. "
            finding += CAUSES[int(best.cause)]
            return finding, "no exact answer to measure runs against"
        finding = f"Equilibria: {len(self.equilibria)} found from {self.starts} starts"
        if len(self.equilibria) == 1:
            return f"{finding}. That does not prove it the only one.", ""
        laws = [
            self.game.sight.law(each.mean_field.ravel(), each.policy.reshape(self.game.allowed.shape))
            for each in self.equilibria
        ]
        apart = max(abs(law - laws[0]).sum() for law in laws)
        return (
            f"{finding}, up to {apart:.2f} from the first in L1.",
            "the answer to depend on the start and the seed",
        )

    def _contraction(self) -> tuple[str, str]:
        finding = f"Contraction: the factor is at least {self.contraction:.3g}, " + (
            "so the paper's proof may apply." if self.contraction < 0.99 else "so the paper's proof does not apply."
        )
        rate = min(self.growth)
        if math.isnan(rate) or abs(rate) < _NEUTRAL:
            return finding, ""
        if rate > 0:
            finding += " Small steps also lead away from every equilibrium found."
            return finding, "runs to cycle or drift; a lower inverse_temperature may help"
        finding += (
            f" Near an equilibrium, small steps still shrink the error by a factor e every {-1 / rate:.3g} steps."
        )
        # Slow mixing gives a slow rate too, and is reported on its own.
        if self.covered_steps < -1.5 / rate and self.lag <= 2 * MIXED:
            return finding, "a slow approach, which more episodes will help"
        return finding, ""

    def _mixing(self) -> tuple[str, str]:
        needed = f"about {self.mixing_time:,.0f}" if self.mixing_time < math.inf else f"over {MOST_MIXING_STEPS:,}"
        finding = f"Mixing: the population needs {needed} steps to come within {MIXED} of the equilibrium."
        if math.isnan(self.covered_steps):
            return finding, ""
        finding += f" The learner's step sizes add up to {self.covered_steps:,.1f}, which leaves about {self.lag:.3f}."
        doubt = f"an error near {self.lag:.2f} unless you raise episodes or mean_field_step, or lower mean_field_decay"
        return finding, doubt if self.lag > 2 * MIXED else ""

    def _constants(self, learner: Sandbox) -> tuple[str, str]:
        doubt = "a pull toward the uniform mean field, as in_episode_decay is under 8"
        finding = "Constants: they meet the theory's conditions."
        if self.broken_conditions:
            finding = f"Constants: outside the theory, which asks {' and '.join(self.broken_conditions)}."
        return finding, doubt if learner.in_episode_decay < 8 else ""
