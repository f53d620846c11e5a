"""A finding gives the evidence in figures, then what to change."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

BOUND_BY = {
    "env": "env_bound",
    "inference": "inference_bound",
    "replay": "replay_bound",
    "learn": "learner_bound",
}
# These explain a run. All others warn of something.
_EXPLANATIONS = {*BOUND_BY.values(), "learning_started", "epsilon_falling", "room_for_copies"}


@dataclass(frozen=True)
class Finding:
    code: str
    message: str

    @property
    def opens_the_result(self) -> bool:
        """It casts doubt on every figure."""
        return self.code == "training_not_measured"

    @property
    def is_warning(self) -> bool:
        return self.code not in _EXPLANATIONS


def in_most(cases: Sequence[Iterable[Finding]]) -> Iterator[list[Finding]]:
    """For each code that more than half of the cases show, its findings in their order."""
    by_code: dict[str, list[Finding]] = {}
    for case in cases:
        for finding in case:
            by_code.setdefault(finding.code, []).append(finding)
    return (found for found in by_code.values() if 2 * len(found) > len(cases))
