"""Why a run may not have converged, in words."""

# The widest error bar that passes, unless the learner has a tolerance of its own.
MOST_ERROR_BAR = 0.05

# For each reason, its name in a table and what to do about it.
REASONS = {
    "not_finite": (
        "not finite",
        "A value became NaN or infinite. At some mean field that the run reached, the game gave a reward that "
        "is not finite, a row that is no distribution or a state out of range; or the values overflowed.",
    ),
    "unfinished": ("unfinished", "The run is paused. Hand its state back to learn."),
    "low_precision": (
        "precision too low",
        "Q is so large that rounding hides the differences between actions. Take any large constant out of the "
        "rewards, which changes no equilibrium; or enable float64.",
    ),
    "unseen_population": (
        "population unseen",
        "Part of the population lives in states that this path does not reach: another closed class, or beyond a rare "
        "move. One path cannot learn it. Learn each class as a game of its own, give initial_distribution no mass "
        "where nobody lives, or use solve.",
    ),
    "still_moving": (
        "still moving",
        "The mean field has not come to rest. Raise episodes; if the output averages early episodes, lower "
        "averaged_fraction.",
    ),
    "far_from_visits": (
        "μ far from the path's visits",
        "The mean field is not where the path spends its time. If Sandbox's in_episode_decay is under 8, raise "
        "it. Otherwise the chain mixes more slowly than the steps cover: raise episodes or mean_field_step, or "
        "lower mean_field_decay.",
    ),
    "off_best_response": (
        "π far from the best response",
        "The policy is not the best response to what the path has seen. Lower exploration if Sandbox's is large; "
        "otherwise raise episode_length or episodes, or lower inverse_temperature.",
    ),
    "under_explored": (
        "under-explored",
        "Actions that might be the best, or lead to states never seen, were hardly tried. Raise exploration in "
        "Sandbox, or episode_length; or lower inverse_temperature.",
    ),
    "imprecise": (
        "error bar too wide",
        f"The error bar of μ is over the tolerance, or over {MOST_ERROR_BAR} if none was set. Raise episodes: four "
        "times the samples halve it, and check says how many an accuracy needs. A bar of 2 means that no fit has been "
        "solved and tested yet.",
    ),
}
