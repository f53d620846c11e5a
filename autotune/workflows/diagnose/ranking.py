"""The table of the lines that take the most time."""

from dataclasses import dataclass

from autotune.agent.profiler import GPU_UPDATE, PROBE
from autotune.records import ProfileMeasurement, SpeedMeasurement
from autotune.stack_profile import SourceLine
from autotune.text import percent
from autotune.workflows.diagnose.attribution import Attribution, attribution
from autotune.workflows.diagnose.places import code_of, grouped, place_key

LINE_COLUMNS = ("line", "share", "code", "beneath", "phase")
_LEAST_SHARE = 0.005
_NOT_A_FUNCTION = {PROBE: "(autotune's counting)", GPU_UPDATE: "(a wait for the GPU's update)"}


@dataclass(frozen=True)
class RankedLine:
    line: SourceLine
    beneath: str  # the library's function that takes most of its time, if one does
    is_split: bool  # the line has a row for each function beneath it
    phase: str
    share: float  # of the time of the side that limits the trainer
    is_remark: bool  # ``beneath`` is a remark in brackets, and no function

    @property
    def cells(self) -> tuple[str, ...]:
        place = f"{self.line.file}:{self.line.line}"
        return place, percent(self.share), code_of(self.line), self.beneath, self.phase


def attribution_of(run: SpeedMeasurement) -> Attribution | None:
    """None if no stack was sampled, or if all the training ran inside one compiled function."""
    if run.counts and run.counts.compile_sec and not run.phase_share:
        return None
    profile = run.profile if isinstance(run, ProfileMeasurement) else None
    return attribution(profile) if profile and attribution(profile).limiting else None


def ranked_lines(run: SpeedMeasurement, least_share: float = _LEAST_SHARE) -> list[RankedLine]:
    found, rows = attribution_of(run), []
    if found is None:
        return []
    for samples in grouped(found.limiting, lambda own: place_key(found, own)):
        if found.share(samples) < least_share:
            break
        by_function = grouped(samples, lambda own: getattr(found.beneath(own), "function", ""))
        sample = by_function[0][0]
        beneath = found.beneath(sample)
        line = sample.line or beneath or sample.frames[-1]
        is_split = not sample.line or place_key(found, sample) != (line.file, line.line)
        phase = grouped(samples, lambda own: own.phase)[0][0].phase
        name = _NOT_A_FUNCTION.get(sample.beneath, beneath.function if beneath else "")
        is_remark = sample.beneath in _NOT_A_FUNCTION
        rows.append(RankedLine(line, name, is_split, phase, found.share(samples), is_remark))
    return rows
