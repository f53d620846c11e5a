"""Uses Optuna without the lines that it logs when a study is created."""

import contextlib
from collections.abc import Iterator, Mapping

import optuna


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def new_study(
    objectives: Mapping[str, str], sampler: optuna.samplers.BaseSampler | None = None
) -> optuna.Study:
    directions = [optuna.study.StudyDirection[f"{way.upper()}IMIZE"] for way in objectives.values()]
    with quietly():
        return optuna.create_study(study_name="autotune", directions=directions, sampler=sampler)
