"""Reads the learning curves of runs that the user already has, for ``--against``."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

import numpy as np

from autotune.errors import SpaceError

_MAX_FILES = 50_000
_MOST_POINTS = 400
_EVENTS, _MONITOR, _EVALUATIONS = "tfevents", "monitor.csv", "evaluations.npz"
_RETURN_TAG = re.compile(r"rew(ard)?s?(?![a-z])|returns?(?![a-z])|score|ep_r\b", re.IGNORECASE)
_OTHER_TAG = re.compile(
    r"len|std|min|max|loss|instant|intrinsic|update|critic|value", re.IGNORECASE
)
_EVALUATION_TAG = re.compile(r"eval|test|valid", re.IGNORECASE)
# Stable-Baselines3 logs a running mean over this many episodes.
_SB3_MEAN, _SB3_LENGTH, _SB3_EPISODES = "rollout/ep_rew_mean", "rollout/ep_len_mean", 100

_Series = list[tuple[float, int, float]]  # seconds, env steps and a return


@dataclass(frozen=True)
class LoggedRun:
    folder: str
    steps: int  # the furthest that anything was logged
    training: tuple[tuple[float, int, float], ...]
    evaluations: tuple[tuple[float, int, float], ...]
    lag_steps: int = 0  # as in LearningResult

    @property
    def is_tensorboard(self) -> bool:
        return _EVENTS in Path(self.folder).name


def read_logs(root: Path) -> list[LoggedRun]:
    """One run for each folder that holds returns. Raises SpaceError if there is none."""
    if not root.exists():
        raise SpaceError(f"--against {root} does not exist.")
    by_folder: dict[Path, list[Path]] = {}
    for file in _files(root):
        by_folder.setdefault(file.parent, []).append(file)
    runs = [run for folder, files in sorted(by_folder.items()) if (run := _of_sb3(folder, files))]
    events = sorted(file for files in by_folder.values() for file in files if _EVENTS in file.name)
    runs += filter(None, map(_of_tensorboard, events))
    if not runs:
        raise SpaceError(
            f"--against {root} holds no returns. It takes a folder with TensorBoard's event files, "
            "with a scalar such as charts/episodic_return, or with Stable-Baselines3's "
            f"{_MONITOR} or {_EVALUATIONS}."
        )
    return runs


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    seen = 0
    for parent, folders, names in os.walk(root):
        if "measurements.jsonl" in names:  # a run folder, whose trials are not the baseline
            folders.clear()
            continue
        if (seen := seen + len(names)) > _MAX_FILES:
            raise SpaceError(
                f"--against {root} holds over {_MAX_FILES:,} files. Name the runs' own folder."
            )
        wanted = (n for n in names if _EVENTS in n or n.endswith(_MONITOR) or n == _EVALUATIONS)
        yield from (Path(parent, name) for name in wanted)


def _of_sb3(folder: Path, files: Sequence[Path]) -> LoggedRun | None:
    """Each env has a monitor file of its own."""
    import pandas as pd

    tables, evaluations = [], []
    for file in files:
        try:
            if file.name.endswith(_MONITOR):
                table = pd.read_csv(file, skiprows=1, usecols=["r", "l", "t"], on_bad_lines="skip")
                tables.append(table.apply(pd.to_numeric, errors="coerce").dropna())
            elif file.name == _EVALUATIONS:
                with np.load(file) as stored:
                    pairs = zip(stored["timesteps"], stored["results"].mean(axis=1), strict=True)
                evaluations = [(0.0, int(steps), float(mean)) for steps, mean in pairs]
        except (OSError, ValueError, KeyError) as error:
            raise SpaceError(f"{file} cannot be read: {error}.") from None
    episodes: _Series = []
    if tables:
        merged = pd.concat(tables).sort_values("t", kind="stable")
        episodes = list(
            zip(merged["t"], merged["l"].cumsum().astype(int), merged["r"], strict=True)
        )
    return _logged_run(str(folder), 0, episodes, evaluations)


def _of_tensorboard(file: Path) -> LoggedRun | None:
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    by_tag: dict[str, _Series] = {}
    last_step = 0
    for event in EventFileLoader(str(file)).Load():
        last_step = max(last_step, event.step)
        for value in event.summary.value:
            if _RETURN_TAG.search(value.tag) or value.tag == _SB3_LENGTH:
                number = make_ndarray(value.tensor)
                if number.size == 1 and number.dtype.kind in "fi":
                    by_tag.setdefault(value.tag, []).append(
                        (event.wall_time, event.step, number.item())
                    )
    tags = sorted(
        (tag for tag in by_tag if not _OTHER_TAG.search(tag)), key=lambda t: -len(by_tag[t])
    )
    training = next((tag for tag in tags if not _EVALUATION_TAG.search(tag)), "")
    evaluation = next(filter(_EVALUATION_TAG.search, tags), "")
    lag_steps = None
    if training == _SB3_MEAN and (lengths := by_tag.get(_SB3_LENGTH)):
        lag_steps = round(min(_SB3_EPISODES * lengths[-1][2], last_step) / 2)
    evaluations = by_tag.get(evaluation, [])
    if evaluations and [step for _, step, _ in evaluations] == list(range(len(evaluations))):
        # These are the episodes of one final evaluation, by their numbers, as in CleanRL.
        evaluations = [(evaluations[-1][0], last_step, fmean(p[2] for p in evaluations))]
    return _logged_run(str(file), last_step, by_tag.get(training, []), evaluations, lag_steps)


def _logged_run(
    name: str, last_step: int, training: _Series, evaluations: _Series, lag_steps: int | None = None
) -> LoggedRun | None:
    """Many returns are averaged in groups, which keeps the stored curve small."""
    training, evaluations = (
        [p for p in series if np.isfinite(p[2])] for series in (training, evaluations)
    )
    if len(training) < 2 and not evaluations:
        return None
    size = len(training) // _MOST_POINTS + 1
    groups = [training[start : start + size] for start in range(0, len(training), size)]
    began = min(point[0] for point in (*training[:1], *evaluations[:1]))
    curve = tuple(
        (round(group[-1][0] - began, 3), int(group[-1][1]), float(np.mean([p[2] for p in group])))
        for group in groups
    )
    if lag_steps is None:
        lag_steps = (curve[-1][1] - curve[-2][1]) // 2 if len(curve) > 1 else 0
    steps = max(last_step, *(int(series[-1][1]) for series in (training, evaluations) if series))
    points = tuple(
        (round(max(sec - began, 0), 3), int(at), float(mean)) for sec, at, mean in evaluations
    )
    return LoggedRun(name, steps, curve, points, lag_steps)


def noise_of(curve: Sequence[tuple[float, int, float]]) -> float:
    """The deviation of one point, from the differences between neighbours, which ignore a trend."""
    return median([abs(later[2] - earlier[2]) for earlier, later in pairwise(curve)] or [0.0])
