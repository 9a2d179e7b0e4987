"""The paper's own figures, and the learners side by side."""

from sandbox_jax import report
from sandbox_jax.cli.reproduce.claims import FAILS, HOLDS, Claim
from sandbox_jax.cli.reproduce.lab import Lab


def paper(lab: Lab) -> list[Claim]:
    """Figures 2 to 4, and the learned mean field beside the exact one."""
    results, claims = lab.sweep("congestion", for_figures=True), []
    lab.save("figure_2", report.within_episode_figure(results.sel(one_way=False)))
    lab.save("mean_field", report.mean_field_figure(results.sel(one_way=True)))
    for number, name, one_way in ((3, "open", False), (4, "one-way", True)):
        setting = results.sel(one_way=one_way)
        lab.save(f"figure_{number}", report.episodes_figure(setting))
        converged = setting["converged"]
        measured = (
            f"error {setting['mean_field_error'].median():.4f}; {int(converged.sum())} of {converged.size} converged"
        )
        claims.append(
            Claim(f"Figure {number}, the {name} grid", "converges", measured, HOLDS if converged.all() else FAILS)
        )
    return claims


def learners(lab: Lab) -> list[Claim]:
    """Every learner on the grid, against samples and against seconds."""
    lab.save("learners", report.error_figure(lab.sweep("learners")))
    return []
