"""Searches a bare command, and widens its ranges while the search runs."""

import contextlib
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from autotune.discover.ranges import wider_ranges
from autotune.discover.space_files import SPACE_FILE, space_for
from autotune.discover.wording import range_words
from autotune.errors import ConfigError
from autotune.launch.config_file import patched
from autotune.operations import check_search_options, run_search
from autotune.records.measurements import Config
from autotune.report.outcome import Outcome
from autotune.runner.executor import Listener, RunState
from autotune.space.load import LoadedSpace
from autotune.space.values import knob_values
from autotune.store.disk import write_atomically
from autotune.store.run import Run

# A range is widened only once this many configs have been run, since an early leader says little.
_LEAST_CONFIGS = 5


def search_command(
    bare: LoadedSpace,
    keys: Mapping[str, Any],
    folder: Path,
    listener: Listener,
    seed: int | None = None,
    ray: str | None = None,
    verify: bool = False,
    jobs: int = 1,
    began: float | None = None,
) -> tuple[Run, Outcome]:
    """``bare`` was loaded from ``keys``. Finding the knobs counts against a budget of time."""
    began = began or time.monotonic()
    check_search_options(bare.request, seed, ray, verify, jobs)
    loaded = space_for(bare, keys, folder, listener)
    widen = partial(_widen, folder / SPACE_FILE)
    return run_search(loaded, folder, listener, seed, ray, verify, jobs, began, widen)


def _widen(file: Path, state: RunState, best: Config) -> None:
    experiment = state.run.experiment
    if len({experiment.space.key(m.config) for m in state.run.measurements}) < _LEAST_CONFIGS:
        return
    first, now = state.run.header.history[0].request["space"], experiment.asked.space
    # A range that the user has narrowed stays as it is.
    found = {name for name in first.keys() & now.keys() if all(v in now[name] for v in first[name])}
    wider = {
        name: own for name, own in wider_ranges(experiment.space, best).items() if name in found
    }
    if not wider:
        return
    values = {name: knob_values(own) for name, own in wider.items()}
    asked = experiment.asked
    state.journal.revise(asked.model_copy(update={"space": asked.space | values}))
    for name, own in wider.items():
        state.listener.notice(
            f"The best {name} lay at the end of its range, which is now {range_words(own)}."
        )
    with contextlib.suppress(ConfigError, OSError, ValueError):  # the user may be editing it
        changes = {f"space.{name}": own for name, own in wider.items()}
        write_atomically(file, patched(file.name, file.read_text(encoding="utf-8"), changes))
