"""The models with an external memory, one to a file."""
