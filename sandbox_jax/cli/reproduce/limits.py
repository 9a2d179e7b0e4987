"""What happens at the edges of the paper's assumptions."""

import jax
import numpy as np
from matplotlib.figure import Figure

from sandbox_jax import exact, games
from sandbox_jax.cli.reproduce.claims import FAILS, HOLDS, Claim
from sandbox_jax.cli.reproduce.lab import Lab, draw_band, panels
from sandbox_jax.report.settings import at_place

_ROUNDING = 1e-12


def temperature(lab: Lab) -> list[Claim]:
    """The gap from the Boltzmann equilibrium to a Nash one against λ, and where learning stops converging."""
    grid, results = lab.config("temperature").game, lab.sweep("temperature")
    values, figure, claims = results["inverse_temperature"].values, Figure((11, 7.5), layout="constrained"), []
    (to_nash, converging), (of_mean_field, of_policy) = axes = figure.subplots(2, 2, sharex=True)
    for game in (grid, games.sis()):
        with jax.enable_x64(True):
            equilibria = [exact.solve(game, value) for value in values]
            gaps = np.array([exact.exploitability(game, each.policy, each.mean_field) for each in equilibria])
        # At any state a softmax gives up at most log(A) / λ against the best action.
        bound = np.log(game.num_actions) / (values * (1 - game.discount))
        to_nash.plot(values, bound, "--", color=draw_band(to_nash, values, gaps[None], game.name))
        last = f"{gaps[-1]:.2g}" if gaps[-1] > _ROUNDING else "0"
        measured = f"exploitability {gaps[0]:.2g} at λ = {values[0]:g}, {last} at {values[-1]:,g}"
        standing = HOLDS if (gaps <= bound).all() else FAILS
        claims.append(Claim(f"Boltzmann nears Nash; {game.name}", "as λ grows", measured, standing))
    to_nash.set(ylabel="exploitability", ylim=(1e-8, 20), title="The exact equilibrium; dashed: log A / (λ (1 − ρ))")

    for label in results["learner"].values:
        runs = results.sel(learner=label)
        draw_band(of_mean_field, values, runs["mean_field_error"].values.T, label)
        draw_band(of_policy, values, runs["policy_error"].values.T, label)
        draw_band(converging, values, runs["converged"].mean("seed").values[None], label)
    sandbox = results.sel(learner="Sandbox")
    failing = sandbox.isel(inverse_temperature=sandbox["converged"].mean("seed").values < 0.5)
    measured, standing = "most runs converge at each λ", HOLDS
    if failing.sizes["inverse_temperature"]:
        first, standing = failing.isel(inverse_temperature=0), FAILS
        measured = (
            f"not from λ = {first['inverse_temperature'].item():g}, where π is {first['policy_error'].median():.2f} "
            f"off and μ {first['mean_field_error'].median():.3f}"
        )
    converging.set(ylabel="share of runs", ylim=(-0.03, 1.03), title="Learning the grid: runs called converged")
    of_mean_field.set(xlabel="λ", ylabel="L1 error of μ")
    of_policy.set(xlabel="λ", ylabel="max TV of π")
    for each in axes.flat:
        each.set(xscale="log", yscale="linear" if each is converging else "log")
    lab.save("temperature", figure)
    return [*claims, Claim("Sandbox converges as λ grows", "under a contraction", measured, standing)]


def time_scales(lab: Lab) -> list[Claim]:
    """The two time scales swapped: the distance to the equilibrium, and to the social optimum."""
    config, results = lab.config("time_scales"), lab.sweep("time_scales")
    # All agents together earn Σ μ (1 − c μ) R, whose derivative in μ is the reward at twice the congestion c.
    planners = config.game.replace(congestion=2 * config.game.params["congestion"])
    optimum = exact.solve(planners, config.expanded.settings[0].learner.inverse_temperature).mean_field
    (figure, (left, right)), claims = panels(2), []
    for place in range(results.sizes["setting"]):
        setting = at_place(results, place)
        theta, gamma = setting["policy_decay"].item(), setting["mean_field_decay"].item()
        label = f"θ = {theta:g}, γ = {gamma:g}" + " (swapped)" * (theta > gamma)
        to_optimum = exact.mean_field_error(setting["history_mean_field"].values, optimum)
        for axes, distances in ((left, setting["history_mean_field_error"].values), (right, to_optimum)):
            draw_band(axes, setting["episode"].values, distances, label)
            axes.lines[-1].set_marker("")
        if theta > gamma:
            near = setting["mean_field_error"].median().item()
            far = np.median(exact.mean_field_error(setting["mean_field"].values, optimum))
            measured = f"{far:.3f} from the optimum, {near:.3f} from the equilibrium"
            subject = f"Time scales swapped; θ = {theta:g}, γ = {gamma:g}"
            claims.append(Claim(subject, "leads toward the control optimum", measured, HOLDS if far < near else FAILS))
    for axes, target in ((left, "equilibrium"), (right, "social optimum")):
        axes.set(xlabel="episode", ylabel="L1 distance of μ", xscale="log", yscale="log", title=f"From the {target}")
    right.sharey(left)
    lab.save("time_scales", figure)
    return claims


def closed_classes(lab: Lab) -> list[Claim]:
    """Two closed classes: where each seed's mean field ends."""
    results, (figure, (axes,)) = lab.sweep("closed_classes"), panels(1)
    in_left = results["history_mean_field"].sel(state=["left door", "left window"]).sum("state")
    axes.plot(results["episode"], in_left.T, color="C0", alpha=0.2)
    ends = in_left.values[:, -1]
    left, right = int((ends > 0.5).sum()), int((ends <= 0.5).sum())
    title = f"A line for each seed: {left} rise and {right} fall"
    axes.set(xlabel="episode", ylabel="mass of μ in the left room", xscale="log", title=title)
    lab.save("closed_classes", figure)
    measured = f"{left} seeds end in the left room, {right} in the right; {int(results['converged'].sum())} converged"
    return [Claim("Several closed classes", "varies by seed", measured, HOLDS if left and right else FAILS)]
