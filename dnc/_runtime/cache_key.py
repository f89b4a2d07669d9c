"""To be deleted when it has no user."""

from typing import Any

from dnc._runtime.guard import stock


def of(config: Any) -> Any:
    return () if stock.is_stock(config) else None
