"""The warm template of a function: each fork becomes a worker."""

from pathlib import Path

from autotune.attach.template import serve
from autotune.trial import worker_process


def main(folder: Path) -> None:
    worker_process.main(serve(folder))
