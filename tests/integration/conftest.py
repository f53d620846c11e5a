import os
import shutil
import tempfile
from pathlib import Path

import pytest
from elsewhere import interpreter, offline_ray


@pytest.fixture
def with_rllib(tmp_path):
    """Words to put before a command, after which ``python`` has RLlib and Ray stays offline."""
    python = Path(interpreter("RLLIB_PYTHON", "ray[rllib] and torch")).absolute()
    sessions = tempfile.mkdtemp()  # short, since the paths of Ray's sockets begin with it
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    yield [*offline_ray(tmp_path), f"PATH={path}", f"RAY_TMPDIR={sessions}"]
    shutil.rmtree(sessions, ignore_errors=True)
