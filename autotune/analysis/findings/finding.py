"""A finding gives the evidence in figures, then what to change."""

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
