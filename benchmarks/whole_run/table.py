"""Prints the results as Markdown. Times are CPU seconds, which other load changes the least."""

from statistics import fmean, geometric_mean

from cases import CASES

# Machines differ and drift, so a tuner's time comes from one seed, on which its run has directly
# followed the baseline's.
TIMED_SEEDS = {"autotune": 7, "rule": 6}


def print_table(results: list[dict]) -> None:
    print("| case | run | final returns | search | autotune | its returns | rule | its returns |")
    print("|---" * 8 + "|")
    figures: dict[tuple[bool, str], list[tuple[float, float]]] = {}
    for name, case in CASES.items():
        runs = {
            tuner: [r for r in results if (r["case"], r["tuner"]) == (name, tuner)]
            for tuner in ("baseline", "search", *TIMED_SEEDS)
        }
        baseline, search = runs["baseline"], runs["search"][-1]
        if not search["changes"]:
            runs["autotune"] = baseline
        cells = [
            name,
            f"{seconds(baseline, TIMED_SEEDS['autotune']):.0f} s",
            returns(baseline),
            f"{search['seconds']:.0f} s",
        ]
        for tuner, seed in TIMED_SEEDS.items():
            if not runs[tuner]:
                cells += ["not run", ""]
                continue
            speedup = seconds(baseline, seed) / seconds(runs[tuner], seed)
            kept = learned(runs[tuner], baseline) / learned(baseline, baseline)
            figures.setdefault((case.is_held_out, tuner), []).append((speedup, kept))
            cells += [f"{speedup:.2f}x", f"{returns(runs[tuner])} ({kept:.0%})"]
        print(f"| {' | '.join(cells)} |")
    for (is_held_out, tuner), pairs in sorted(figures.items()):
        speedups, shares = zip(*pairs, strict=True)
        print(
            f"{'Held out' if is_held_out else 'Others'}, {tuner}: {geometric_mean(speedups):.2f}x, "
            f"keeping {fmean(shares):.0%} of the learning, over {len(pairs)} cases."
        )


def seconds(runs: list[dict], seed: int) -> float:
    return next(run["cpu_seconds"] for run in runs if run["seed"] == seed)


def learned(runs: list[dict], baseline: list[dict]) -> float:
    """From the baseline's mean return over the first twentieth of its run."""
    return fmean(run["final"] for run in runs) - fmean(run["curve"][0] for run in baseline)


def returns(runs: list[dict]) -> str:
    finals = (run["final"] for run in sorted(runs, key=lambda run: run["seed"]))
    return "; ".join(f"{final:,.{2 if abs(final) < 10 else 0}f}" for final in finals)
