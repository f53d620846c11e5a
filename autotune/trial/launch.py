"""Starts a trainer's process: in a fresh interpreter, or as a fork of a warm template."""

import contextlib
import json
import os
import re
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from autotune.attach.channel import TRIAL_VARIABLE, invitation
from autotune.attach.imports import IMPORTS_FILE
from autotune.attach.template import ORDER_FILE, OUTPUT_FIFO, READY, REPLIES_FIFO, REQUESTS_FIFO
from autotune.records import Job, Stage, Trainer
from autotune.trial.fifo import Fifo
from autotune.trial.keeper import Keeper, import_path
from autotune.trial.worker_process import PICKLE_FILE

# Each holds the libraries in memory: some 300 MB with torch.
_MAX_TEMPLATES = 4
_FORK_TIMEOUT_SEC = 10.0
_PROBE_STARTUP = str(Path(__file__).parents[1] / "attach" / "startup")
_SCRIPT_TEMPLATE = "from _autotune_attach.template import serve_script; serve_script()"

# Libraries read these as they are imported. A trainer that sets one itself, before its imports,
# would find that too late in a fork.
_READ_AT_IMPORT = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "NUMEXPR_", "NUMBA_", "NPY_", "ATEN_"),
    *("TORCH", "PYTORCH_", "DNNL_", "ONEDNN_", "XLA_", "JAX_", "TF_", "KERAS_"),
    *("MUJOCO_", "PYOPENGL_", "SDL_", "MPL", "RAY_"),
)
_COMPILER_CACHE = "TORCHINDUCTOR_CACHE_DIR"
_SET_BY_LIBRARIES = {_COMPILER_CACHE, "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "SDL_AUDIODRIVER"}


@dataclass(frozen=True)
class Started:
    pid: int
    argv: tuple[str, ...]
    template: psutil.Process | None = None


class _Template:
    """The tuner's handle on a process that runs ``attach.template``."""

    def __init__(
        self, keeper: Keeper, argv: list[str], folder: Path, environ: dict[str, str], cwd: str
    ) -> None:
        self._keeper = keeper
        self._fifos = [Fifo(folder / name) for name in (REQUESTS_FIFO, REPLIES_FIFO, OUTPUT_FIFO)]
        self._requests, self._replies, self._output = self._fifos
        self.argv = argv
        self._pid = keeper.start(self.argv, environ, cwd, self._output.path)
        keeper.spared.add(self._pid)

    def is_ready_within(self, timeout_sec: float) -> bool:
        return self._reply(timeout_sec) == READY

    def fork(self, folder: Path) -> Started | None:
        self._requests.write_line(str(folder))
        pid = self._reply(_FORK_TIMEOUT_SEC)
        with contextlib.suppress(psutil.Error):
            if pid:
                return Started(int(pid), tuple(self.argv), psutil.Process(self._pid))
        return None

    def close(self) -> None:
        self._keeper.spared.discard(self._pid)
        self._keeper.end_trial()
        for fifo in self._fifos:
            fifo.close()

    def _reply(self, timeout_sec: float) -> str | None:
        deadline = time.monotonic() + timeout_sec
        while time.monotonic() < deadline and self._keeper.take_exit_code(self._pid) is None:
            self._output.read()
            if lines := self._replies.read_lines():
                return lines[0].decode()
            time.sleep(0.002)
        return None


class Launcher:
    """Forks only once a fresh run has shown what the trainer imports, and while that is safe."""

    def __init__(self, keeper: Keeper, trainer: Trainer) -> None:
        self._keeper = keeper
        self._trainer = trainer
        self._libraries: list[str] | None = None
        self._templates: dict[str, _Template] = {}  # least recently used first
        # Elsewhere the system's libraries do not survive a fork, and nobody adopts orphans.
        self.may_fork = sys.platform == "linux"

    def start(self, job: Job, folder: Path, warm: bool) -> Started:
        """``folder`` already holds the FIFOs. Raises OSError if no process can be started."""
        (folder / "tmp").mkdir()
        closely = job.stage is Stage.DIAGNOSE
        environ = {
            **job.invocation.environ,
            TRIAL_VARIABLE: invitation(str(folder), job.seed, job.speed_trial, closely),
            "TMPDIR": str(folder / "tmp"),
        }
        if _COMPILER_CACHE not in _inherit(environ):  # or it would go with each trial's TMPDIR
            environ[_COMPILER_CACHE] = str(self._keeper.scratch / "compiled")
        trainer = self._trainer
        if job.invocation.argv:
            if job.patterns is None:
                inherited = _inherit(environ).get("PYTHONPATH")
                environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_PROBE_STARTUP, inherited]))
            argv, script_argv = list(job.invocation.argv), _script_argv(job)
            self._write_order(folder, argv=script_argv, environ=environ)
            warm = warm and bool(script_argv)
        else:
            argv = python_argv("worker_process", folder)
            self._write_order(folder, config={**job.fixed, **job.config}, environ=environ)
            (folder / PICKLE_FILE).write_bytes(trainer.pickled)
        if warm and self.may_fork and self._libraries is not None:
            template = self._template_for(job, environ)
            if template and (started := template.fork(folder)):
                return replace(started, argv=job.invocation.argv or started.argv)
            self.stop_forking()
        workdir, output = self._trainer.workdir, folder / OUTPUT_FIFO
        return Started(self._keeper.start(argv, _inherit(environ), workdir, output), tuple(argv))

    def learn_from(self, folder: Path) -> None:
        """Read what a finished worker noted of its imports."""
        try:
            noted = json.loads((folder / IMPORTS_FILE).read_text())
        except OSError:
            return
        changed = set(noted["changed_variables"]) - _SET_BY_LIBRARIES
        if any(name.startswith(_READ_AT_IMPORT) for name in changed):
            self.stop_forking()
        elif self._libraries is None:
            trainer = self._trainer  # a built-in is a library, wherever it is installed
            self._libraries = noted["libraries"] + ([trainer.module] if trainer.is_built_in else [])

    def stop_forking(self) -> None:
        self.may_fork = False
        self.close_templates()

    def close_templates(self) -> None:
        while self._templates:
            self._templates.popitem()[1].close()

    def _template_for(self, job: Job, trials_environ: dict[str, str]) -> _Template | None:
        # Thread counts are read at import. The cards are read later, when CUDA starts.
        environ = {k: v for k, v in job.invocation.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        interpreter, script = job.invocation.argv[:1], _script_argv(job)[:1]
        key = json.dumps([environ, interpreter, script])
        if key in self._templates:
            self._templates[key] = self._templates.pop(key)
            return self._templates[key]
        if len(self._templates) == _MAX_TEMPLATES:
            self._templates.pop(next(iter(self._templates))).close()
        folder = Path(tempfile.mkdtemp(dir=self._keeper.scratch))
        self._write_order(folder, libraries=self._libraries, script="".join(script))
        argv = python_argv("template_process", folder)
        environ["TMPDIR"] = str(folder)
        if script:  # the probe attaches as the libraries are imported
            argv = [*interpreter, "-c", _SCRIPT_TEMPLATE, str(folder)]
            environ["PYTHONPATH"] = trials_environ["PYTHONPATH"]
            environ[TRIAL_VARIABLE] = invitation(str(folder), job.seed, job.speed_trial)
        template = _Template(self._keeper, argv, folder, _inherit(environ), self._trainer.workdir)
        self._templates[key] = template
        return template if template.is_ready_within(job.timing.startup_timeout_sec) else None

    def _write_order(self, folder: Path, **order: Any) -> None:
        (folder / ORDER_FILE).write_text(json.dumps({**trainer_order(self._trainer), **order}))


def trainer_order(trainer: Trainer) -> dict[str, Any]:
    """What a worker needs in order to load the trainer."""
    path = import_path()
    if trainer.file:
        path = [os.path.dirname(trainer.file), trainer.workdir, *path]
    elif trainer.is_built_in:  # whose env may be module:Env-v0
        path = [*path, trainer.workdir]
    elif trainer.module:
        path = [trainer.workdir, *path]
    place = {"module": trainer.module, "file": trainer.file, "function": trainer.function}
    return {"path": path, "name": trainer.id.name, **place}


def _script_argv(job: Job) -> list[str]:
    """The script's ``sys.argv``, where the command is plainly Python and the probe watches it."""
    program, *words = job.invocation.argv or [""]
    words = words[1:] if words[:1] == ["-u"] else words  # output is unbuffered in any case
    is_python = re.fullmatch(r"python[\d.]*", os.path.basename(program))
    is_plain = is_python and words and re.fullmatch(r"[^-].*\.py", words[0])
    return words if is_plain and job.patterns is None else []


def _inherit(environ: dict[str, str]) -> dict[str, str]:
    return {**os.environ, "PYTHONUNBUFFERED": "1", **environ}


def python_argv(module: str, folder: Path) -> list[str]:
    """Runs ``main(folder)`` on the tuner's import path, without passing that on to children."""
    program = (
        "import json, pathlib, sys; folder = pathlib.Path(sys.argv[1]); "
        f'sys.path[:] = json.loads((folder / "{ORDER_FILE}").read_text())["path"]; '
        f"from autotune.trial.{module} import main; main(folder)"
    )
    return [sys.executable, "-P", "-c", program, str(folder)]
