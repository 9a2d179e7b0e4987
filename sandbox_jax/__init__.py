"""Learn stationary mean-field equilibria along a single sample path."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so nobody waits for parts they do not call.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
