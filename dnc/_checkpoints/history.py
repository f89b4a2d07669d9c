"""Moved to `dnc.tasks.data.history`."""

from dnc.tasks.data.history import informed as informed
