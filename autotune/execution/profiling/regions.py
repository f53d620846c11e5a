"""Tells whether a stack collects steps, updates or evaluates.

An update, or an evaluation, is the largest statement around its core that takes no training step.
So the lines that draw a batch and compute a loss belong to the update, even in a script with no
functions.
"""

import re
from collections.abc import Iterable, Sequence

from autotune.agent.profiler import ENV, UPDATE
from autotune.execution.profiling.process_files import RawFrame, RawStack
from autotune.execution.profiling.source import Lines, Sources
from autotune.stack_profile import Region

_UPDATES = re.compile(r"torch\.(optim\.|autograd$)")
_ENV_METHOD = re.compile(r"\w*(Env|Environment|Wrapper)\.(step|step_wait|reset)")

Path = tuple[tuple[str, int], ...]  # the file and line of each frame, from the outside in


def mark_of(frame: RawFrame) -> str:
    """The probe's mark. Without the probe, as under a meter, the names decide."""
    if frame.mark or _ENV_METHOD.fullmatch(frame.function):
        return frame.mark or ENV
    is_step = frame.function.rpartition(".")[2] in ("step", "backward", "wrapper")
    return UPDATE if is_step and _UPDATES.match(frame.module) else ""


class Regions:
    def __init__(
        self, sources: Sources, stacks: Iterable[RawStack], rollouts: Sequence[tuple[bool, Path]]
    ) -> None:
        """``rollouts`` are the probe's, each with whether it trains."""
        stacks = list(stacks)
        self._sources = sources
        self._steps = {path for trains, path in rollouts if trains}
        if not rollouts:
            stepping = (s for s in stacks if not s.frames[-1].function.endswith("reset"))
            self._steps = {path for stack in stepping if (path := _path_to(stack, ENV))}
        self._blocks: dict[Path, dict[tuple[str, Lines], Region]] = {}  # by the path to their frame
        for path in {path for stack in stacks if (path := _path_to(stack, UPDATE))}:
            self._add(path, Region.UPDATING)
        for path in {path for trains, path in rollouts if not trains}:
            self._add(path, Region.EVALUATING)

    def of(self, stack: RawStack, otherwise: Region) -> Region:
        if stack.evaluates:
            return Region.EVALUATING
        path = _path(stack.frames)
        for depth in reversed(range(len(path))):
            for (file, (first, last)), region in self._blocks.get(path[:depth], {}).items():
                if path[depth][0] == file and first <= path[depth][1] <= last:
                    return region
        return Region.UPDATING if _path_to(stack, UPDATE) else otherwise

    def _add(self, path: Path, region: Region) -> None:
        steps = [own for own in self._steps if own[0][0] == path[0][0]]
        if not steps:
            return
        for depth, (file, line) in enumerate(path):
            beside = [own[depth] for own in steps if own[:depth] == path[:depth] and own[depth:]]
            if (file, line) not in beside:
                block = line, line  # a library makes its update in one call
                if "-packages/" not in file:
                    block = self._sources[file].block(line, [n for f, n in beside if f == file])
                self._blocks.setdefault(path[:depth], {})[file, block] = region
                return


def _path(frames: Sequence[RawFrame]) -> Path:
    return tuple(frame[:2] for frame in frames)


def _path_to(stack: RawStack, mark: str) -> Path:
    """Up to the first frame with this mark. It is empty if there is none."""
    for depth, frame in enumerate(stack.frames):
        if mark_of(frame) == mark:
            return _path(stack.frames[:depth])
    return _path(stack.frames) if stack.beneath == mark else ()
