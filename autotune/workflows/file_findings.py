"""What the user must know about the files that the runs read and wrote."""

from collections.abc import Iterable, Iterator

from autotune.execution.planner import Listener, ProgressUpdate
from autotune.file_use import FileUse
from autotune.records import Measurement
from autotune.store.journal import Journal
from autotune.store.run import MAX_WRITTEN_BYTES, WRITTEN_FOLDER, Run
from autotune.workflows.finding import Finding

_NAMES_SHOWN = 3


class FileNotices:
    """Passes everything on to a listener, and adds what cannot wait for the result, once each."""

    def __init__(self, listener: Listener, journal: Journal) -> None:
        self._listener, self._journal = listener, journal
        self._told: set[str] = set()

    def notice(self, message: str) -> None:
        self._listener.notice(message)

    def started(self, progress: ProgressUpdate) -> None:
        self._listener.started(progress)

    def finished(self, line: str, measurement: Measurement) -> None:
        self._listener.finished(line, measurement)
        run, files = self._journal.run, measurement.files
        if files and files.isolated and _written(files):
            self._once(
                "isolated",
                f"That run wrote {file_list(_written(files))}. Your files are unchanged: what "
                f"trials write is kept in {run.folder / WRITTEN_FOLDER}, up to "
                f"{MAX_WRITTEN_BYTES // 2**20} MiB in all.",
            )
        for finding in file_findings(run):
            self._once(finding.code, f"{finding.code}: {finding.message}")

    def _once(self, subject: str, message: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            self.notice(message)


def file_findings(run: Run) -> Iterator[Finding]:
    watched = [(m, m.files) for m in run.measurements if m.files]
    yield from _overwritten([files for _, files in watched if not files.isolated])
    of_baseline = (files for m, files in watched if run.experiment.space.is_baseline(m.config))
    read = list(dict.fromkeys(name for files in of_baseline for name in files.checkpoints))
    outside = list(dict.fromkeys(name for _, files in watched for name in files.outside))
    if read:
        unprotected = (name for _, own in watched if not own.isolated for name in _written(own))
        yield _reads_checkpoint(read, shared={*outside, *unprotected}.intersection(read))
    if outside:
        replaced = _replaced([files for _, files in watched])
        loss = f" They replaced or changed {file_list(replaced)}, which existed before them."
        yield Finding(
            "writes_outside_project",
            f"Trials wrote {file_list(outside)}, outside the project, where nothing isolates "
            f"them.{loss if replaced else ''} To keep them from that, give the script a path "
            "inside the project, or {trial_dir}.",
            {"files": len(outside), "first_file": outside[0], "replaced": len(replaced)},
        )


def file_list(names: Iterable[str]) -> str:
    """As in "a, b, c and 4 more"."""
    names = list(names)
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _written(files: FileUse) -> tuple[str, ...]:
    return (*files.created, *files.changed)


def _replaced(uses: list[FileUse]) -> list[str]:
    """The files outside the project that existed before the first run that wrote them."""
    existed: dict[str, bool] = {}
    for files in uses:
        for name in (*files.replaced, *files.outside):
            existed.setdefault(name, name in files.replaced)
    return [name for name in existed if existed[name]]


def _overwritten(unprotected: list[FileUse]) -> Iterator[Finding]:
    """A file that an earlier trial created was not the user's."""
    created: set[str] = set()
    lost: dict[str, None] = {}
    for files in unprotected:
        lost |= dict.fromkeys(name for name in files.changed if name not in created)
        created.update(files.created)
    if lost:
        yield Finding(
            "files_overwritten",
            f"Trials changed or removed {file_list(lost)}, which existed before them. Set "
            "`isolate: true` (isolate=True in Python) to keep their writes out of your folder.",
            {"files": len(lost), "first_file": next(iter(lost))},
        )


def _reads_checkpoint(read: list[str], shared: set[str]) -> Finding:
    effect = (
        "If it resumes from there, every config starts with those weights and perhaps those "
        "settings, and neither its speed nor its learning is its own. Turn resuming off for trials."
    )
    if shared:
        effect = (
            f"Trials also write {file_list(sorted(shared))}, so each starts where the last one "
            "stopped, and they cannot be compared. Turn resuming off, or keep the file in the "
            "project with `isolate: true`, and start a new folder."
        )
    return Finding(
        "reads_checkpoint",
        f"The baseline reads {file_list(read)}, which existed before it started. {effect}",
        {"files": len(read), "first_file": read[0], "written_by_trials": len(shared)},
    )
