"""A file for each game. docs/games.md gives their known answers."""
