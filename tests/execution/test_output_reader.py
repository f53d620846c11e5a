"""Counters read from a trainer's output."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from autotune.execution.measuring.output_reader import OutputReader
from autotune.targets.output_formats import FORMATS, OutputFormat

STEP = OutputFormat(steps=r"step=(\d+)")


def read(patterns, *chunks, scale=1):
    """One chunk a second. The readings, as (time, steps)."""
    reader = OutputReader(patterns, scale)
    readings = [reader.feed(chunk.encode(), second) for second, chunk in enumerate(chunks)]
    return [reading for reading in readings if reading]


def steps(patterns, *chunks, **options):
    return [reading.steps for reading in read(patterns, *chunks, **options)]


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        ("1,234,567", 1234567),
        ("12_000", 12000),
        ("1.2k", 1200),
        ("3.5M", 3500000),
        ("\x1b[1;32m64\x1b[0m", 64),
        ("500, loss=0.1", 500),
    ],
)
def test_a_count_may_be_spelled_in_many_ways(printed, value):
    assert steps(STEP, "step=0\n", f"step={printed}\n") == [value]


def test_a_pattern_may_also_expect_the_separator_or_a_csv_line():
    assert steps(OutputFormat(r"step=([\d,]+)"), "step=1,000\n", "step=3,000,\n") == [2000]
    assert steps(OutputFormat(r"^(\d+),"), "100,200\n", "300,250\n") == [200]


def test_a_counter_may_begin_above_zero_and_may_restart():
    lines = [f"step={n}\n" for n in (5000, 5100, 5100, 30, 90)]
    assert steps(STEP, *lines, scale=8) == [800, 1040, 1520]


@given(st.lists(st.integers(1, 40), min_size=1))
def test_where_the_pipe_cuts_the_output_makes_no_difference(cuts):
    output = "".join(f"\u2588 \x1b[1mstep={n:,}\x1b[0m\r\n" for n in range(0, 9001, 1500)).encode()
    reader, totals, at = OutputReader(STEP, 1), [], 0
    while at < len(output):
        size = cuts[at % len(cuts)]
        totals.append(reader.feed(output[at : at + size], at))
        at += size
    totals.append(reader.feed(b"step=10,500\n", at))
    seen = [reading.steps for reading in totals if reading]
    assert seen[-1] == 10_500
    assert all(total % 1500 == 0 for total in seen)


def test_a_line_that_ends_with_the_next_is_timed_when_its_count_came():
    readings = read(STEP, "\rstep=0", "\rstep=10", "", "", "\rstep=20", "\rstep=30")
    assert [(reading.time, reading.steps) for reading in readings] == [(1, 10), (4, 20)]


def bar(count, total, **options):
    return "\r" + tqdm.format_meter(count, total, 65, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"total": 10**6},
        {"total": 10**6, "unit_scale": True},
        {"total": None},
        {"total": None, "unit_scale": True},
        {"total": None, "unit": "step", "prefix": "epoch 2/9"},
        {"total": 10**6, "prefix": "3/4", "postfix": "loss=0.5, fps=12", "rate": 0.2},
    ],
)
def test_tqdm_bars_as_tqdm_draws_them(options):
    bars = [bar(count, **options) for count in (0, 1200, 45_600)]
    assert steps(FORMATS["tqdm"], *bars, "\n") == [1200, 45_600]


def test_the_longest_tqdm_bar_is_followed_through_its_restarts():
    output = io.StringIO()
    for _ in tqdm(range(3), file=output, mininterval=0):
        for _ in tqdm(range(100), file=output, mininterval=0, miniters=50):
            pass
        for _ in tqdm(range(5), "eval", file=output, mininterval=0):
            pass
    assert steps(FORMATS["tqdm"], output.getvalue()) == [300]


# Written after each trainer's log format, with {n} for its counter. The rates in them are decoys.
LOGS = {
    "sb3": (
        "---------\n| eval/     |    |\n|    total_timesteps | 7 |\n---------\n"
        "---------\n| rollout/  |    |\n|    ep_rew_mean     | -21.5 |\n| time/ | |\n"
        "|    fps | 999 |\n|    total_timesteps | {n} |\n---------\n"
    ),
    "rllib": (
        "{{'env_runners': {{'episode_return_mean': np.float64(-21.5),\n"
        " 'num_env_steps_sampled_lifetime': {n}.0,\n"
        " 'num_env_steps_sampled_lifetime_throughput': 99999}},\n"
        " 'evaluation': {{'num_env_steps_sampled_lifetime': 7}}}}\n"
        "\u2502 num_env_steps_sampled_lifetime   {n} \u2502\n"
    ),
    "acme": (
        "[Actor] Actor Episodes = 3 | Actor Steps = {n} | Episode Return = -21.5 | "
        "Learner Steps = {half} | Steps Per Second = 999\n"
        "[Evaluator] Actor Steps = 7 | Episode Return = 500 | Evaluator Steps = 99999\n"
    ),
    "sample_factory": (
        "\x1b[36m[2026-01-01 10:00:00,123][99] Fps is (10 sec: nan, 60 sec: nan). "
        "Total num frames: {n}. Throughput: 0: nan. Samples: 7.\x1b[0m\n"
        "Avg episode reward: [(0, '-21.500')]\n"
    ),
    "rsl_rl": (
        " \x1b[1m Learning iteration 1/9 \x1b[0m\n Computation: 999 steps/s (collection: 0.5s)\n"
        "   Mean reward: -21.50\n   Total timesteps: {n}\n"
    ),
    "rl_games": "fps step: 999 fps total: 99 epoch: 1/50 frames: {n}/9000000\n",
}


@pytest.mark.parametrize("name", LOGS)
def test_a_named_format_reads_the_counter_and_not_the_rate(name):
    logs = [LOGS[name].format(n=n, half=n // 2) for n in (2048, 4096, 8192)]
    first, last = read(FORMATS[name], *logs)
    assert (first.time, first.steps, last.time, last.steps) == (1, 2048, 2, 6144)
    assert last.updates == (3072 if name == "acme" else 0)
    assert last.return_sum == (0 if name == "rl_games" else 3 * -21.5)
