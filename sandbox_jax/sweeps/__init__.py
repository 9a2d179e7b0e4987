"""Many runs at once: the grid, its batches, and where they run."""
