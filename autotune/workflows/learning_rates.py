"""Recognises a learning rate among a trainer's values, by its name."""

import re
from collections.abc import Iterable

# The rate comes last in the name, which keeps out lr_decay and learning_rate_schedule.
_NAME = re.compile(r"(.*[_.-])?(lr|learning[_-]?rate)([_-](actor|critic|pi|vf?|q|init|start))?")
_OTHER_RATE = re.compile(r"(anneal|decay|min|final|end|schedule)[_-]")


def learning_rate_names(names: Iterable[str]) -> list[str]:
    """Names such as lr, learning_rate and actor_lr."""
    folded = {name: name.lower() for name in names}
    return [n for n, own in folded.items() if _NAME.fullmatch(own) and not _OTHER_RATE.search(own)]
