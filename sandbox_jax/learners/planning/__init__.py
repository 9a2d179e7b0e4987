"""`PlanningSandbox`, and its parts: its rounds, exploring, steering μ, and the error bar."""
