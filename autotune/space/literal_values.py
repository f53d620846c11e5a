"""Tells the user of values that reach a command otherwise than they would from a shell.

A value under ``fixed`` or ``space`` is data: it is never expanded, and a number is a number.
"""

import re
from collections.abc import Collection, Iterator, Mapping

from autotune.errors import KeyPath, shown
from autotune.launch.secret_forms import MARKER
from autotune.space.request import Request

# Hydra's ${name} is in lower case, and is meant to be passed on.
_FOR_A_SHELL = re.compile(r"^~[\w.-]*/|^~$|\$[A-Za-z_]|\$\{[A-Z_][A-Z\d_]*[}:]")


def literal_value_notices(
    request: Request, passed: Collection[str], spellings: Mapping[KeyPath, str]
) -> Iterator[str]:
    """``passed`` are the command's placeholders, and ``spellings`` the numbers such as 3.10."""
    for section, values in (("fixed", request.fixed), ("space", request.space)):
        for name in (name for name in values if name in passed):
            own = values[name]
            items = own if isinstance(own, list) else [own]
            texts = (item for item in items if isinstance(item, str) and not MARKER.search(item))
            if text := next(filter(_FOR_A_SHELL.search, texts), None):
                yield (
                    f"{section}.{name} reaches the script as {shown(text)}, since ~ and variables "
                    "are not expanded in a value. Write it out, or move that part into the command."
                )
            written = (own for path, own in spellings.items() if path[:2] == (section, name))
            # Among a knob's values, 0.10 is only aligned with its neighbours.
            if number := next((n for n in written if section == "fixed" or n[0] != "0"), None):
                yield (
                    f"{section}.{name} has the number {number}, which reaches the script as "
                    f"{float(number)}. If it is text, such as a version, put it in quotes."
                )
