"""The compiled kernel: its C++ source, its build, and the environment that calls it."""
