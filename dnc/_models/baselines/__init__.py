"""The baselines, one to a file."""
