"""Mathematics on plain tables, checks of values, and the tracing of a user's functions."""
