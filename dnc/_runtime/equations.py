"""To be deleted when it has no user."""

from dnc._runtime.guard.stock import is_stock

__all__ = ["is_stock"]
