"""The overrides of this run. They are read at each call, since a fork gets its own."""

from __future__ import annotations

import json
import os
from typing import Any

from ..notes import OVERRIDES_VARIABLE


def given() -> dict[str, Any]:
    """By key, as in ``package.Class.argument``. One that ends in ``@2`` is for the second call."""
    values: dict[str, Any] = json.loads(os.environ.get(OVERRIDES_VARIABLE, "{}"))
    return values


def parts(key: str) -> tuple[str, str, int | None]:
    """The call, its argument, and the number of the one call that is meant."""
    dotted, _, number = key.partition("@")
    call, _, argument = dotted.rpartition(".")
    return call, argument, int(number) if number else None
