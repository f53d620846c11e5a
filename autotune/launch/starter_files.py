"""The commented space files that ``autotune init`` writes, sized to the machine."""

import json

import jinja2

from autotune.records.measurements import GIB, Machine
from autotune.records.text import figure
from autotune.trainers.knobs import ATARI_STEP_BYTES, BUILT_INS

STARTERS = (*BUILT_INS, "atari")
SCHEMA_FILE = "autotune.schema.json"  # a starter file names it in its first line

# The share of the RAM for an uncompressed Atari buffer. Every trial fills it, which takes time.
_BUFFER_SHARE = 1 / 8
_BUFFER_SIZES = (10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000)


def starter_file(trainer: str, machine: Machine) -> str:
    """``trainer`` is one of ``STARTERS``, or the name of the user's own."""
    cores, gpus = machine.cores, len(machine.gpus)
    room = _BUFFER_SHARE * machine.ram_gib * GIB / ATARI_STEP_BYTES
    buffer_size = max((size for size in _BUFFER_SIZES if size <= room), default=_BUFFER_SIZES[0])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune.launch", "starters"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("file.yaml.jinja").render(
        schema_file=SCHEMA_FILE,
        starter=trainer if trainer in STARTERS else "own",
        may_compile=trainer in STARTERS and gpus > 0,
        trainer=json.dumps(trainer, ensure_ascii=False),
        cores=cores,
        gpu_count=gpus,
        ram_gib=machine.ram_gib,
        half_ram_gib=max(int(machine.ram_gib / 2), 1),
        envs=256 if gpus or cores > 8 else 64,
        gpus=[0, *_up_to(gpus, 8)],
        threads=_up_to(cores, 8),
        actors=_up_to(max(cores - 1, 2), 128),  # the learner needs a core too
        replay_threads=list(range(min(cores, 3))),
        buffer_size=buffer_size,
        buffer_gib=figure(buffer_size * ATARI_STEP_BYTES / GIB),
    )


def _up_to(most: int, largest_power: int) -> list[int]:
    """The powers of two below ``most``, up to ``largest_power``, and then ``most``."""
    powers = (2**bits for bits in range(largest_power.bit_length()))
    return [*(power for power in powers if power < most), most] if most else []
