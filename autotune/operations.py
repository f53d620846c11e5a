"""A search, a learning check and a diagnosis, each from its start to its outputs."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from autotune.analysis.outcome import Outcome, assess, assess_diagnosis
from autotune.errors import AutotuneError, ResumeError, SpaceError
from autotune.report.outputs import write_outputs
from autotune.sites import Site, open_site
from autotune.space.load import Loaded
from autotune.space.reload import reload_space
from autotune.space.space import Space
from autotune.store import RUN_FILE, Journal, Run, open_journal, read_run
from autotune.study.diagnose import Diagnoser
from autotune.study.progress import Listener
from autotune.study.search import Search
from autotune.study.verify import Verifier, refuse_unreadable_returns
from autotune.trial.nodes import Runner

_MAX_SEED = 2**31 - 1

_Work = Callable[[Journal, Runner, Listener], None]


def run_search(
    site: Site,
    loaded: Loaded,
    folder: Path,
    seed: int | None,
    listener: Listener,
    verify: bool = False,
) -> tuple[Run, Outcome]:
    if seed is not None and not (isinstance(seed, int) and 0 <= seed <= _MAX_SEED):
        raise SpaceError(f"seed must be a whole number from 0 to {_MAX_SEED}, not {seed!r}.")
    if verify:
        refuse_unreadable_returns(loaded.space)
    works = [_search, _verify] if verify else [_search]
    return _carry_out(works, site, loaded, folder, seed, listener)


def run_verify(
    site: Site, folder: Path, listener: Listener, function: Callable[..., object] | None = None
) -> tuple[Run, Outcome]:
    """``function`` is the trainer, where the folder cannot name it."""
    run = read_run(folder)
    header = run.header
    if header.is_diagnosis:
        raise ResumeError(f"{folder} holds a diagnosis. Give the folder of a search.")
    if not any(measurement.ok for measurement in run.measurements):
        raise ResumeError(f"{folder} has no measurement to verify. Run the search first.")
    stored = (header.request, run.workdir, header.space_file, header.import_name)
    loaded = site.load(partial(reload_space, *stored, function), folder)
    refuse_unreadable_returns(loaded.space)
    return _carry_out([_verify], site, loaded, folder, None, listener)


def run_diagnosis(
    loaded: Loaded, folder: Path, seconds: float, copies: int, listener: Listener
) -> tuple[Run, Outcome]:
    work = partial(_diagnose, seconds=seconds, copies=copies)
    with open_site(None) as site:
        return _carry_out([work], site, loaded, folder, None, listener, is_diagnosis=True)


def outcome_of(run: Run) -> Outcome:
    return (assess_diagnosis if run.header.is_diagnosis else assess)(run.space, run.measurements)


def rebuild_outputs(run: Run) -> Outcome:
    outcome = outcome_of(run)
    write_outputs(run, outcome)
    return outcome


def stored_notices(run: Run) -> list[str]:
    notices = [f"{run.folder} holds {len(run.measurements)} measurement(s)."] * bool(
        run.measurements
    )
    first, now = run.header.history[0].versions, run.header.history[-1].versions
    if changed := [
        f"{n} {first[n]} to {now[n]}" for n in first if now.get(n, first[n]) != first[n]
    ]:
        notices.append(f"Since its first, {', '.join(changed)}: they may not compare.")
    if run.unreadable_lines:
        notices.append(f"{run.unreadable_lines} torn or damaged line(s) in it are passed over.")
    return notices


def _carry_out(
    works: Sequence[_Work],
    site: Site,
    loaded: Loaded,
    folder: Path,
    seed: int | None,
    listener: Listener,
    is_diagnosis: bool = False,
) -> tuple[Run, Outcome]:
    """However the work ends, the outputs are written for what was measured."""
    space, runner = loaded.space, site.runner(loaded.trainer, folder)
    for notice in site.notices:
        listener.notice(notice)
    is_new = not (folder / RUN_FILE).exists()
    if space.built_in and (is_new or not _has_run(folder, space)):
        runner.preflight(space)
    if is_new:
        space = Space(space.asked, site.before_first_trial(space.machine))
    with open_journal(folder, space, loaded.trainer, seed, loaded.file, is_diagnosis) as journal:
        for notice in (*(space.notices if _search in works else ()), *stored_notices(journal.run)):
            listener.notice(notice)
        try:
            with contextlib.closing(runner):
                for work in works:
                    work(journal, runner, listener)
        except BaseException:
            with contextlib.suppress(AutotuneError):  # the first error is the one to tell
                rebuild_outputs(journal.run)
            raise
        return journal.run, rebuild_outputs(journal.run)


def _has_run(folder: Path, space: Space) -> bool:
    """Whether this very request has, so that a finished search returns at once."""
    run = read_run(folder)
    return run.header.request == space.asked.model_dump() and any(m.ok for m in run.measurements)


def _search(journal: Journal, runner: Runner, listener: Listener) -> None:
    Search(journal, runner, listener).run()


def _verify(journal: Journal, runner: Runner, listener: Listener) -> None:
    Verifier(journal, runner, listener).run()


def _diagnose(
    journal: Journal, runner: Runner, listener: Listener, seconds: float, copies: int
) -> None:
    Diagnoser(journal, runner, listener, seconds).run(copies)
