"""What a search optimises: the objective that chooses the winner, and the axes of the front."""

from collections.abc import Mapping
from dataclasses import dataclass

from autotune.records.measurements import GPU_METRICS, RATE, TIME, Machine
from autotune.space.request import Direction, Request


@dataclass(frozen=True)
class Objective:
    """The sampler, early stops, the race, confirmation and the picks see only its score."""

    metric: str
    direction: Direction
    unit: str

    def score(self, metrics: Mapping[str, float]) -> float:
        """A positive number, where higher is better and twice the score is twice as good."""
        value = metrics[self.metric]
        return value if self.direction == "max" else 1 / value

    def with_score(self, metrics: Mapping[str, float], score: float) -> dict[str, float]:
        """The metrics of a run that is like this one but has the given score."""
        return {**metrics, self.metric: score if self.direction == "max" else 1 / score}


SPEED = Objective(RATE, "max", "steps/s")
TIME_TO_TARGET = Objective(TIME, "min", "s")


def front_objectives(
    request: Request, machine: Machine, notices: list[str]
) -> dict[str, Direction]:
    """With no GPU, speed and cores replace the GPU metrics, and that is added to ``notices``."""
    asked = request.objectives or {RATE: "max", "gpu_util_pct": "max"}
    if request.seeks_target:
        asked = {TIME: "min", **asked}
        if len(asked) == 1:
            asked |= {"gpu_util_pct": "max"} if machine.gpus else {"cpu_cores": "min"}
    objectives = {name: way for name, way in asked.items() if name not in GPU_METRICS}
    if machine.gpus or objectives == asked:
        return asked
    replacements: dict[str, Direction] = {RATE: "max", "cpu_cores": "min"}
    if request.seeks_target:
        del replacements[RATE]
    for name, way in replacements.items():
        if len(objectives) < len(asked):
            objectives.setdefault(name, way)
    ways = " and ".join(f"{name} ({way})" for name, way in objectives.items())
    notices.append(f"No GPU ({machine.no_gpu_reason}), so the objectives are {ways}.")
    return objectives
