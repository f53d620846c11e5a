"""The run folder. ``run.json`` and ``measurements.jsonl`` are its only source of truth."""

from autotune.store.disk import write_atomically, write_files
from autotune.store.journal import Journal, open_journal
from autotune.store.run import RUN_FILE, TRIALS_FOLDER, Run, read_run

__all__ = [
    "RUN_FILE",
    "TRIALS_FOLDER",
    "Journal",
    "Run",
    "open_journal",
    "read_run",
    "write_atomically",
    "write_files",
]
