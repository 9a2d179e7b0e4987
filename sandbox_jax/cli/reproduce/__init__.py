"""The experiments behind the docs' figures, each of which holds a claim of the paper against a measurement."""

from collections.abc import Callable, Iterator
from pathlib import Path

from sandbox_jax.cli.reproduce import agents, limits, overview, rates
from sandbox_jax.cli.reproduce.claims import Claim, claims_table
from sandbox_jax.cli.reproduce.lab import Lab
from sandbox_jax.core import messages
from sandbox_jax.storage import files, store

_ALL = (
    *(overview.paper, overview.learners, rates.lemmas, rates.drift, rates.episodes, rates.samples),
    *(limits.temperature, limits.time_scales, limits.closed_classes, agents.agents, agents.warm_starts),
)
EXPERIMENTS: dict[str, Callable[[Lab], list[Claim]]] = {experiment.__name__: experiment for experiment in _ALL}
CLAIMS_FILE = "claims.md"


def run_experiments(out: Path, names: list[str], *, quick: bool, overwrite: bool) -> Iterator[str]:
    """Save the experiments' figures, sweeps and claims in a folder. Yields lines that say how it goes."""
    messages.all_known(names, EXPERIMENTS, "experiment")
    # Quick figures must not replace real ones.
    with store.claimed(out / "quick" if quick else out) as folder:
        lab, claims = Lab(folder, quick=quick, overwrite=overwrite), []
        for name in dict.fromkeys(names):
            yield f"{name}: {EXPERIMENTS[name].__doc__}"
            for claim in EXPERIMENTS[name](lab):
                claims.append(claim._replace(standing="not judged in quick mode") if quick else claim)
                yield f"  {claim.subject}: {claims[-1].standing}. Paper: {claim.paper}. Measured: {claim.measured}."
        listed = files.write_own(folder / CLAIMS_FILE, claims_table(claims).encode())
    yield f"Figures: {folder / store.FIGURES_FOLDER}\nClaims: {listed}"
