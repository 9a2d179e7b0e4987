"""`PlanningSandbox`: it probes how the game changes with μ, fits that, and solves the fitted game.

F is the number of probes in a round. The first K of them are directions that all pairs are regressed on.
"""
