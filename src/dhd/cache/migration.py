"""What release 0.1 stored differently in a cache. For its identity, see `encoders.migration`."""

from typing import Any


def migrate_header(stored: dict[str, Any]) -> dict[str, Any]:
    return stored if "probe" in stored["identity"] else {"options": {}} | stored


def migrate_report(stored: dict[str, Any]) -> dict[str, Any]:
    return {"count": len(stored)} | stored
