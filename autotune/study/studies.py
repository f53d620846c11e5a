"""Making Optuna studies without its announcements."""

import contextlib
from collections.abc import Iterator, Mapping

import optuna
from optuna.study import StudyDirection

_DIRECTIONS = {"max": StudyDirection.MAXIMIZE, "min": StudyDirection.MINIMIZE}


@contextlib.contextmanager
def unannounced() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def new_study(
    objectives: Mapping[str, str], sampler: optuna.samplers.BaseSampler | None = None
) -> optuna.Study:
    directions = [_DIRECTIONS[direction] for direction in objectives.values()]
    with unannounced():
        return optuna.create_study(study_name="autotune", directions=directions, sampler=sampler)
