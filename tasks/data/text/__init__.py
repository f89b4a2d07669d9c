"""A character-level model of a user's text."""
