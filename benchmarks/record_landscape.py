"""Records a landscape of `landscapes/`, in about 10 minutes on a machine that does nothing else.

    python benchmarks/record_landscape.py NAME

Every config is measured once, in random order and with no guard. The fastest of those that keep the
guard are then measured again and again, since they decide the optimum. The baseline runs after
every 15 others, which records how the machine drifts.
"""

import csv
import random
import sys
import time

from landscape import FOLDER, METRICS, RECORDED, Landscape
from single_runs import fitted, measuring

from autotune.records.measurements import Config
from autotune.runner.tasks import SpeedTask
from autotune.space.load import load_space

KEYS = {"guard": False, "measure": RECORDED}
FASTEST_IN_EACH_PASS = (48, 32, 24, 16, 12, 12, 12, 12)
BASELINE_EVERY = 15


def main(name: str) -> None:
    loaded = load_space(FOLDER / f"{name}.yaml", KEYS)
    experiment = fitted(loaded)
    space, rng, start = experiment.space, random.Random(0), time.monotonic()
    with (
        measuring(loaded) as measure,
        (FOLDER / f"{name}.csv").open("x", newline="", buffering=1) as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["at_sec", *space.knobs, *METRICS, "wall_sec", "measured_sec", "forked"])

        def record(config: Config) -> None:
            at_sec = time.monotonic() - start
            task = SpeedTask(config=config, seed=0, timing=experiment.timing, log_name="run")
            run = measure(task)
            while run.disturbance:
                print(f"Measuring again: {run.disturbance}.")
                run = measure(task)
            if not run.ok:
                sys.exit(f"{config} failed: {run.reason}")
            figures = [*(run.metrics[metric] for metric in METRICS), run.wall_sec, run.measured_sec]
            knobs = [config[knob] for knob in space.knobs]
            writer.writerow(
                [round(at_sec), *knobs, *(f"{x:.4g}" for x in figures), int(run.warm_start)]
            )

        def record_all(configs: list[Config]) -> None:
            for index, config in enumerate(rng.sample(configs, len(configs))):
                if index % BASELINE_EVERY == 0:
                    record(space.baseline)
                record(config)

        record_all(list(space.grid.points()))
        for count in FASTEST_IN_EACH_PASS:
            so_far = Landscape(name)
            fastest = sorted(so_far.feasible, key=so_far.share)[-count:]
            record_all([dict(zip(so_far.knobs, point, strict=True)) for point in fastest])


if __name__ == "__main__":
    main(sys.argv[1])
