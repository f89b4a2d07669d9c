"""Forecasting from a table: file -> sheet -> times -> clock -> rows -> windows -> task."""
