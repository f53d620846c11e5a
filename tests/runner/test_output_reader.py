"""Counters read from a trainer's output."""

import io
import json
from pprint import pformat
from textwrap import indent

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from tqdm import tqdm

from autotune.launch.output_formats import FORMATS, OutputFormat, output_format
from autotune.runner.measuring.output_reader import OutputReader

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


def test_acme_in_one_process():
    reader = OutputReader(FORMATS["acme"], 1)
    for at, (steps, updates) in enumerate([(100, 10), (700, 85)]):
        lines = (
            f"[Learner] Loss = 0.2 | Steps = {updates} | Walltime = 1.5\n"
            "[Environment Loop] Episode Length = 20 | Episode Return = 20.0 | Episodes = 5 | "
            f"Steps = {steps} | Steps Per Second = 512.3\n"
        )
        reading = reader.feed(lines.encode(), at)
    assert (reading.steps, reading.updates, reading.return_sum) == (600, 75, 40)


def test_a_bar_of_episodes_that_gives_their_length_counts_steps():
    reader = OutputReader(FORMATS["tqdm"], 1)
    for at, (episodes, length) in enumerate([(1, 20), (3, 50), (4, 200)]):
        bar = (
            f"Episodes:  0%|  | {episodes}/900 [00:0{at}, return=9.00, ts/ep={length}, sec/ep=1]\r"
        )
        reading = reader.feed(bar.encode(), at)
    assert reading.steps == 2 * 50 + 200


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


def rllib_result(iteration):
    def runners(mean, count):
        return {"episode_return_mean": np.float64(mean), "num_env_steps_sampled_lifetime": count}

    # Evaluation may have taken more steps than training, so its count is not simply the lower one.
    evaluation = {"env_runners": runners(500, 10**6 * iteration), "extra": {"a": {}}}
    return {
        "config": {"evaluation_config": {"explore": False}, "padding": list(range(6000))},
        "env_runners": runners(-20, 4000 * iteration),
        "evaluation": evaluation,
        "learners": {"loss": 0.5},
        "num_env_steps_sampled_lifetime": 4000 * iteration,
    }


def as_yaml(result):
    output = io.StringIO()
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = False
    writer.dump(json.loads(json.dumps(result | {"config": None})), output)
    return output.getvalue()


def flat(result, prefix=""):
    for key, value in result.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


RLLIB_PRINTS = {
    "print": str,
    "pprint": lambda result: pformat(result | {"config": None}),
    "nested": lambda result: pformat({"result": result | {"config": None}}, width=40),
    "json": json.dumps,
    "indented json": lambda result: json.dumps(result | {"config": None}, indent=2),
    "yaml": as_yaml,
    "yaml from a worker": lambda result: indent(as_yaml(result), "(PPO pid=7)   "),
    "table": lambda result: "\n".join(f"\u2502 {k}   {v} \u2502" for k, v in flat(result)),
    "flat dict": lambda result: str(dict(flat(result))),
    "reported": lambda result: (
        "Trial a reported " + ",".join(f"{k}={v}" for k, v in result.items())
    ),
}


@pytest.mark.parametrize("size", [997, 10**6])
@pytest.mark.parametrize("form", RLLIB_PRINTS)
def test_rllib_evaluation_gives_neither_returns_nor_steps(form, size):
    output = [RLLIB_PRINTS[form](rllib_result(n)) + "\n" for n in (1, 2, 3)]
    chunks = [text[at : at + size] for text in output for at in range(0, len(text), size)]
    last = read(FORMATS["rllib"], *chunks)[-1]
    assert (last.steps, last.return_sum / last.episodes) == (8000, -20)


def test_a_pattern_that_asks_for_rllib_evaluation_gets_it():
    patterns = output_format("rllib", {"returns": r"evaluation/\S+_mean +(\S+)"})
    last = read(patterns, *(RLLIB_PRINTS["table"](rllib_result(n)) + "\n" for n in (1, 2)))[-1]
    assert last.return_sum / last.episodes == 500


def test_a_tqdm_bar_of_evaluation_is_not_followed_even_if_it_is_the_longest():
    bars = [bar(0, 100), bar(10, 100), bar(900, 1000, prefix="Evaluating"), bar(30, 100), "\n"]
    assert steps(FORMATS["tqdm"], *bars) == [10, 30]


@pytest.mark.parametrize(
    ("pattern", "printed"),
    [
        (r"step=(\d+)", "step={} loss=0.5 "),
        (r"step=(\d+)", "step={};"),
        (r"step=(\d+)", "\x1b[1mstep={:,}\x1b[0m"),
        (r"(\d+) steps", "{:,} steps, "),
        (r"(\d+) steps", "{:,} steps."),
        (r"step=(\d+) ", "step={:,} "),
    ],
)
def test_a_counter_on_a_line_that_never_ends_is_read_and_timed(pattern, printed):
    readings = read(OutputFormat(pattern), *(printed.format(1500 * n) for n in range(1, 9)))
    assert len(readings) >= 3
    assert all(reading.steps == 1500 * reading.time for reading in readings)


def test_each_return_on_a_line_that_never_ends_counts_once():
    patterns = OutputFormat(r"step=(\d+)", returns=r"R=(\S+)")
    last = read(patterns, *(f"step={n} R=2 " for n in range(5)), "step=5\n")[-1]
    assert (last.episodes, last.return_sum) == (5, 10)


@pytest.mark.parametrize("pattern", [r"step=(\d+)", r"(?i)STEP=(\d+)", r"(?:step|frame)\W(\d+)"])
@pytest.mark.parametrize("period", [10**9, 700, 7])
def test_a_flood_of_lines_is_counted_exactly_whether_or_not_the_counter_restarts(pattern, period):
    lines = [f"step={n % period + 1}\nloss 1,234\n" for n in range(4001)]
    assert steps(OutputFormat(pattern), lines[0], "".join(lines[1:]))[-1] == 4000
