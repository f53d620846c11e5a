"""Made-up runs of a diagnosis, whose causes are known."""

from itertools import accumulate

from autotune.records.measurements import GIB, RATE, ProfileMeasurement, Stage, Status, Timeline

PHASES = ("env", "inference", "replay", "learn")


def run(costs=lambda at: {}, ram=lambda steps: GIB, asks=None, seconds=30, metrics=(), **fields):
    """Each phase costs 25 microseconds a step, unless ``costs(at)`` says otherwise."""
    cuts = [n / 2 for n in range(2 * seconds + 1)]
    each = [dict.fromkeys(PHASES, 25) | costs(at + 0.25) for at in cuts[:-1]]
    taken = [0.5e6 / sum(own.values()) for own in each]

    def totals(per_step):
        return tuple(accumulate((n * x for n, x in zip(taken, per_step, strict=True)), initial=0))

    steps = totals([1] * len(taken))
    phases = {name: totals([own[name] / 1e6 for own in each]) for name in PHASES}
    acts = ()
    if asks:  # the share of steps that ask the network, at 125 microseconds
        shares = [asks(at + 0.25) for at in cuts[:-1]]
        acts = tuple(zip(steps, totals(shares), totals([s * 125e-6 for s in shares]), strict=True))
    line = Timeline(
        tuple(cuts), steps, 0, 0.0, 10, phases, (), tuple(ram(n) / GIB for n in steps), acts
    )
    usual = {"updates_per_step": 0.25, "samples_per_step": 6, "cpu_cores": 1, "ram_gib": 1}
    known = {
        "metrics": {RATE: steps[-1] / seconds, **usual, **dict(metrics)},
        "phase_share": {name: phases[name][-1] / seconds for name in PHASES},
        "measured_sec": seconds,
        "actors": 1,
        "timeline": line,
    }
    return ProfileMeasurement({}, Stage.DIAGNOSE, 0, 0, Status.OK, **known | fields)
