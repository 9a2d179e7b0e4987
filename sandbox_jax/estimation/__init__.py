"""From samples to a game: counts, and how far to trust them."""
