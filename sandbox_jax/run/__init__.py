"""One run: the scan over episodes, with its history, output and verdict."""
