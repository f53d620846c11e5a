"""The stored record of what one run did with files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileUse:
    """Paths are relative to the project folder."""
