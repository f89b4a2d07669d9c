"""Comparing models: a plan of pairings, the runs of each, and a report."""
