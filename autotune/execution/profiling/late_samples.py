"""Gives samples back to the lines that took the time.

Python handles a signal only at a call or at the end of a loop's turn. So the time of a line such as
``buffer[1:] = buffer[:-1]`` is sampled at a later line. The line counter times such lines directly,
and knows which lines follow them.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from autotune.execution.profiling.process_files import ProcessProfile, RawStack

_LEAST_SHARE = 0.02
# A line whose samples are short of its timed share by this factor has lost them. The line that got
# them has too many by the same factor.
_MISMATCH = 2.0
_MOST_LINES_LATER = 12

Place = tuple[str, int]


class Move(NamedTuple):
    to: RawStack
    share: float  # of the samples


def innermost_place(stack: RawStack) -> Place | None:
    is_own = stack.frames and stack.frames[-1].is_own and not stack.beneath
    return stack.frames[-1][:2] if is_own else None


def moves(process: ProcessProfile, shares: Mapping[RawStack, float]) -> dict[Place, Move]:
    """By the line that was sampled. ``shares`` are the main thread's, late in the run."""
    lines, seconds = process.examination.get("lines", []), process.examination.get("seconds")
    places = [innermost_place(process.stacks[line[0]]) for line in lines]
    sampled: Counter[Place | None] = Counter()
    timed: Counter[Place | None] = Counter()
    for stack, share in shares.items():
        sampled[innermost_place(stack)] += share  # type: ignore[assignment]
    for place, (_, _, own_sec, _) in zip(places, lines, strict=True):
        timed[place] += own_sec / seconds
    found: dict[Place, Move] = {}
    for index in sorted(range(len(lines)), key=lambda index: -lines[index][2]):
        place = places[index]
        if timed[place] < max(_LEAST_SHARE, _MISMATCH * sampled[place]):
            continue
        reached = {index}
        for _ in range(_MOST_LINES_LATER):
            reached |= {later for own in reached for later in lines[own][3]}
        later = {own for at in reached if (own := places[at]) and own != place and own not in found}
        got = max(later, key=lambda own: sampled[own] - _MISMATCH * timed[own], default=None)
        if got and sampled[got] >= max(_MISMATCH * timed[got], timed[place] / _MISMATCH):
            share = timed[place] / (timed[place] + timed[got])
            found[got] = Move(process.stacks[lines[index][0]], share)
    return found
