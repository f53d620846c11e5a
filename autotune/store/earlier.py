"""The earlier diagnosis that a run is compared with. The run folder keeps a copy of it."""

import json
from dataclasses import dataclass
from pathlib import Path

from autotune.records.measurements import ProfileMeasurement
from autotune.store import codec
from autotune.store.disk import write_atomically

EARLIER_FILE = "against.json"


@dataclass(frozen=True)
class Earlier:
    folder: str  # as the user named it
    measurement: ProfileMeasurement


def write_earlier(run_folder: Path, earlier: Earlier) -> None:
    stored = {
        "folder": earlier.folder,
        "measurement": json.loads(codec.encode(earlier.measurement)),
    }
    write_atomically(run_folder / EARLIER_FILE, json.dumps(stored) + "\n")


def read_earlier(run_folder: Path) -> Earlier | None:
    """Raises OSError, ValueError, KeyError or TypeError if the file is damaged."""
    if not (run_folder / EARLIER_FILE).exists():
        return None
    stored = json.loads((run_folder / EARLIER_FILE).read_bytes())
    measurement = codec.decode(json.dumps(stored["measurement"]).encode())
    if not isinstance(measurement, ProfileMeasurement) or not measurement.ok:
        raise ValueError("it holds no measurement")
    return Earlier(str(stored["folder"]), measurement)
