"""Space files as people write them."""

import json
import random
from itertools import product
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import CPU_MACHINE, GPU_MACHINE, experiment_of, toy_experiment

from autotune import SpaceError
from autotune.launch.starter_files import starter_file
from autotune.space.request import Request
from autotune.space.yaml_reader import MAX_FILE_BYTES

CLEAN = """\
trainer: dqn
fixed: {env: CartPole-v1, buffer_size: 1000000, learning_rate: 0.0001}
space:
  batch_size: [32, 64, 128]
  num_envs: [1, 2, 4]
objectives: {env_steps_per_sec: max, ram_gib: min}
limits: {cpu_cores: {max: 4}}
budget: {trials: 1000, time: 90}
"""
OWN = "trainer: train.py:train\nbaseline: {x: 1}\nspace:\n  x: [1, 2]\n"
with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def load(content, name="space.yaml", machine=CPU_MACHINE):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).with_name("train.py").write_text("def train(config, meter): pass")
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return experiment_of(name, machine)


def stored(experiment):
    """As text, in which 1 and 1.0 differ."""
    return json.dumps(experiment.request.model_dump(), sort_keys=True)


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


SAME = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without BOM": CLEAN.encode("utf-16-be"),
    "UTF-16, big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "JSON": json.dumps(yaml.safe_load(CLEAN)),
    "a banner": "#" * 500 + "\n" + CLEAN,
    "JSON with tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    "compact JSON": json.dumps(yaml.safe_load(CLEAN), separators=(",", ":")),
    "block style": yaml.dump(yaml.safe_load(CLEAN)),
    "markers": f"---\n{CLEAN}...\n",
    "trailing blanks": CLEAN.replace("\n", " \t\n"),
    "anchors": edited("[1, 2, 4]", "[1, 2, &four 4]").replace("max: 4", "max: *four"),
    "merge keys": edited("  num_envs: [1, 2, 4]", "  <<: {batch_size: [1], num_envs: [1, 2, 4]}"),
    "exponents": edited("1000000", "1e6").replace("0.0001", "1e-4"),
    "underscores": edited("trials: 1000", "trials: 1_000").replace("1000000", "1_000_000"),
    "no brackets": edited("[1, 2, 4]", "1, 2, 4").replace("[32, 64, 128]", "32, 64, 128"),
    "Hydra": edited("[1, 2, 4]", "1,2,4").replace("[32, 64, 128]", "choice(32, 64, 128)"),
    "no spaces": edited("[32, 64, 128]", "[32,64,128]"),
    "values": edited("[1, 2, 4]", "{values: [1, 2, 4]}"),
    "choices": edited("[1, 2, 4]", "{choices: [1, 2, 4]}"),
    "grid_search": edited("[1, 2, 4]", "{grid_search: [1, 2, 4]}"),
    "low and high": edited("[1, 2, 4]", "{low: 1, high: 4, factor: 2}"),
    "unsorted, repeated": edited("[1, 2, 4]", "[4, 1, 2, 2.0, 1]"),
    "maximize": edited("max, ram_gib: min", "maximize, ram_gib: Minimize"),
    "letter case": edited("trainer: dqn", "Trainer: DQN")
    .replace("limits: {cpu_cores: {max", "LIMITS: {CPU_Cores: {Max")
    .replace("[1, 2, 4]", "{MIN: 1, Max: 7, FACTOR: 2}"),
    "durations": edited("time: 90", "time: 1M 30s"),
    "empty sections": CLEAN + "rules:\nderived:\nbaseline:\nmeasure:\nguard:\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_variant_reads_the_same_as_the_clean_file(content):
    assert stored(load(content)) == stored(load(CLEAN))


def test_paths_may_hold_spaces_and_accents():
    assert load(OWN, "mes donn\u00e9es/l'espace \u00e9.yaml").space.knobs == {"x": [1, 2]}


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("8", [8]),
        ("0x10", [16]),
        ("{value: [64, 64]}", [[64, 64]]),
        ("[[64, 64], [32]]", [[64, 64], [32]]),
        ("{min: 0, max: 2}", [0, 1, 2]),
        ("{min: 0.1, max: 0.3, step: 0.1}", [0.1, 0.2, 0.3]),
        ("{min: 1e-4, max: 1e-2, factor: 10}", [0.0001, 0.001, 0.01]),
        ("{min: 2, max: 7, factor: 1.5}", [2, 3, 4, 7]),
        ("[1e6, 1.5e3, 1.0, -2]", [-2, 1.0, 1500, 1000000]),
        ("[true, FALSE, null, 'no', '1e3']", [True, False, None, "no", "1e3"]),
        ("relu, tanh", ["relu", "tanh"]),
        ("'1, 2'", ["1, 2"]),
        ('["--headless", ""]', ["--headless", ""]),
    ],
)
def test_a_knob_has_these_values_and_types(written, values):
    assert json.dumps(load(OWN.replace("[1, 2]", written)).space.knobs["x"]) == json.dumps(values)


BOMB = "fixed:\n  a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]\n" for n in range(1, 12)
)
WRONG = [
    (
        edited("num_envs", "num_env"),
        5,
        "space.num_env is not a knob of dqn. Did you mean num_envs?",
    ),
    (edited("limits", "limit"), 7, "Did you mean limits?"),
    (edited("cpu_cores", "cpu_core"), 7, "Did you mean cpu_cores?"),
    (edited("limits: {cpu_cores: {max", "LIMITS: {CPU_CORES: {mx"), 7, "Did you mean max?"),
    (edited("{max: 4}", "4"), 7, "must be a mapping with keys from: min, max"),
    (edited("dqn", "dgn"), 1, "Did you mean dqn?"),
    (edited("  num_envs", "\tnum_envs"), 5, "has a tab"),
    (edited("  num_envs", "\u00a0 num_envs"), 5, "no-break space"),
    (edited("num_envs", "batch_size"), 5, "given twice, first on line 4"),
    (CLEAN + "Budget: {}", 9, "given twice"),
    (edited("[1, 2, 4]", "[]"), 5, "empty list"),
    (edited("[1, 2, 4]", ""), 5, "has no values"),
    (edited("[1, 2, 4]", "{min: 8, max: 2}"), 5, "min 8 above max 2"),
    (edited("[1, 2, 4]", "{min: 0, max: 8, factor: 2}"), 5, "a min above 0"),
    (edited("[1, 2, 4]", "{min: 1, max: 8, step: 0}"), 5, "must be above 0"),
    (edited("[1, 2, 4]", "{min:1, max:8}"), 5, "needs a space after the colon"),
    (edited("[1, 2, 4]", "[0, 1]"), 5, "must be at least 1, not 0"),
    (edited("[1, 2, 4]", "[1.5]"), 5, "must be a whole number"),
    (edited("[1, 2, 4]", "[1, 2"), 6, "starts on line 5"),
    (edited("[1, 2, 4]", "1,000"), 5, "one number or several"),
    (edited("[1, 2, 4]", "[1,000]"), 5, "one number or several"),
    (edited("[1, 2, 4]", "[500, 1,500]"), 5, "one number or several"),
    (edited("[1, 2, 4]", "500, 1,500"), 5, "one number or several"),
    (edited("[1, 2, 4]", "{min: 1, max: 1,500}"), 5, "one number or several"),
    (edited("1000000", "1,000,000"), 2, "one number or several"),
    (edited("0.0001", "0,0001"), 2, "fixed"),
    (edited("time: 90", "time: soon"), 8, "must be a duration"),
    (edited("trials: 1000", "trials: 0"), 8, "1 or more"),
    (edited("min}", "low}"), 6, "must be max or min"),
    (edited("env: CartPole-v1", "num_gpus: 1"), 2, "no NVIDIA driver"),
    (edited("env: CartPole-v1", "num_envs: 1"), 2, "is also under space"),
    (CLEAN + "rules:\n  - batch_size > 1\n  - batchsize > 1", 11, "Did you mean batch_size?"),
    (CLEAN + "rules: [batch_size > 999]", 9, "leaves no config to try"),
    (CLEAN + "rules: [1 > 2]", 9, "leaves no config to try"),
    (CLEAN + "rules: [batch_size = 32]", 9, "Compare with =="),
    (CLEAN + "rules: [batch_size // (num_envs - 2)]", 9, "by zero, with batch_size=32, num_envs=2"),
    (CLEAN + "baseline: {num_env: 1}", 9, "Did you mean num_envs?"),
    (CLEAN + "guard: {samples_per_step: {min: 1.5}}", 9, "must include 1"),
    (CLEAN + "---\nspace: {}", 10, "second document"),
    (OWN.replace("{x: 1}", "{}"), 2, "needs the value that you run today for x"),
    (OWN.replace(":train\n", ":trian\n"), 1, "Did you mean train?"),
    (OWN.replace("train.py", "trian.py"), 1, "Did you mean train.py?"),
    (OWN.replace("train.py", "no.such.module"), 1, "neither installed nor in"),
    (OWN.replace("[1, 2]", "[yes, no]"), 4, "Write true"),
    (OWN.replace("[1, 2]", "1-8"), 4, "would reach the trainer as text"),
    (OWN.replace("[1, 2]", "[1 2 4]"), 4, "would reach the trainer as text"),
    (OWN.replace("[1, 2]", "[010]"), 4, "leading zero"),
    (OWN.replace("[1, 2]", "[.nan]"), 4, "not a finite number"),
    (OWN + "derived: {a: b + 1, b: a + 1}", 5, "depends on itself"),
    (OWN + "rules:\n  - x > 1,500", 6, "stray comma"),
    (OWN + "derived:\n  y: 1,500 // x", 6, "stray comma"),
    (OWN + "rules: [[x]]", 5, "must be an expression"),
    (OWN + "rules: ['[x]']", 5, "true or false"),
    (OWN + "derived: {y: '1e999'}", 5, "too large"),
    (OWN + "fixed: {lr: 0,5}", 5, "fixed.lr has a comma before 5"),
    (OWN + "fixed: {rates: {0: 1.0, 1000: 0.1}}", 5, "use a list of pairs"),
    (OWN + "fixed: {total: 10M}", 5, "would reach the trainer as text"),
    (OWN + "fixed: {total: 1,000,000}", 5, "Write 1000000"),
    (OWN.replace("[1, 2]", "[(64,64),(32,32)]"), 4, "would reach the trainer as text"),
    (OWN.replace("[1, 2]", "[1, 2, ..., 64]"), 4, "would reach the trainer as text"),
    (OWN.replace("[1, 2]", "[2**10]"), 4, "would reach the trainer as text"),
    (OWN.replace("[1, 2]", "[sync, async]") + "rules: [x != 'asnyc']", 5, "Did you mean async?"),
    (f"{CLEAN}# r\u00e9glage".encode("cp1252"), 9, "byte 0xE9, which is not valid in UTF-8"),
    (CLEAN.encode("utf-8-sig") + b"# \x96", 9, "byte 0x96"),
    (CLEAN.encode("utf-16") + b"#", 9, "Save the file as UTF-8"),
    ("", 1, "is empty"),
    ("- dqn", 1, "must be a mapping"),
    ("trainer: dqn\n", 1, "space is missing"),
    ("trainer: dqn\n\x00", 2, "control character"),
    # The limits, and attempts to run code.
    (OWN + BOMB, 9, "with aliases expanded"),
    (OWN + "fixed: &loop {a: *loop}", 5, "before it is defined"),
    (OWN + "fixed: {a: " + "[" * 5000, 5, "nested more than 20"),
    (OWN.replace("[1, 2]", "{min: 1, max: 1e18}"), 4, "more than 1,000 values"),
    (OWN.replace("[1, 2]", str(list(range(1001)))), 4, "more than 1,000 values"),
    (OWN.replace("[1, 2]", "9" * 5000), 4, "too large"),
    (OWN + "rules: ['9**9**9**9']", 5, "too large"),
    (OWN + "rules: ['[1] * 10**9']", 5, "arithmetic needs numbers"),
    (OWN + "derived: {y: \"'%999999999d' % x\"}", 5, "arithmetic needs numbers"),
    (OWN + f"rules: ['{'x+' * 500}x']", 5, "longer than 300"),
    (OWN + "rules: [x.__class__]", 5, "takes only"),
    (OWN + "rules: [\"open('ran', 'w')\"]", 5, "unknown function open"),
    (OWN + "fixed: {a: !!python/object/apply:os.mkdir [ran]}", 5, "holds data only"),
]


@pytest.mark.parametrize(("content", "line", "cause"), WRONG, ids=[cause for *_, cause in WRONG])
def test_a_wrong_file_is_refused_with_its_line_and_cause(content, line, cause):
    with pytest.raises(SpaceError) as refusal:
        load(content)
    assert str(refusal.value).startswith(f"space.yaml:{line}: ")
    assert cause in str(refusal.value)
    assert not Path("ran").exists()


def test_a_file_that_is_too_large_or_missing_is_refused():
    with pytest.raises(SpaceError, match="larger than 128 KiB"):
        load(CLEAN + "#" * MAX_FILE_BYTES)
    with pytest.raises(SpaceError, match=r"does not exist. Did you mean space.yaml\?"):
        experiment_of("spcae.yaml")


def test_loading_runs_none_of_the_trainers_code():
    Path("package").mkdir()
    for name in ("__init__", "module"):
        Path("package", f"{name}.py").write_text("open('ran', 'w')\ndef train(config, meter): ...")
    for trainer in ("package.module", "package/module.py"):
        assert load(OWN.replace("train.py", trainer)).space.knobs
    assert not Path("ran").exists()


def test_derived_values_may_use_fixed_ones_each_other_and_dotted_names():
    experiment = toy_experiment(
        fixed={"total": 2048},
        space={"env.num-envs": [4, 8]},
        baseline={"env.num-envs": 16},
        derived={"half": "rollout / 2", "rollout": "max(total // env_num_envs, 1)"},
        rules=["env_num_envs in [4, 32] and half > 1"],
    )
    assert (
        json.dumps(experiment.space.baseline) == '{"env.num-envs": 16, "half": 64, "rollout": 128}'
    )
    assert list(experiment.space.grid.points()) == [{"env.num-envs": 4}]


def test_a_rule_can_exclude_the_points_where_a_formula_has_no_value():
    keys = {"space": {"x": [0, 1, 2]}, "baseline": {"x": 1}, "derived": {"y": "4 // x"}}
    assert toy_experiment(**keys, rules=["x > 0"]).space.grid.count == 2


def test_a_guard_that_is_given_in_part_keeps_its_other_bounds():
    experiment = load(CLEAN + "guard: {samples_per_step: {max: 4}, updates_per_step: off}")
    assert experiment.request.model_dump()["guard"] == {
        "samples_per_step": {"min": 0.9, "max": 4},
        "updates_per_step": {"min": None, "max": None},
    }


def test_the_machine_sets_the_defaults_and_drops_gpus_that_it_lacks():
    knobs = {"num_gpus": [0, 1, 2, 4], "num_threads": [1]}
    with_gpu, without = toy_experiment(GPU_MACHINE, space=knobs), toy_experiment(space=knobs)
    assert with_gpu.space.baseline == {"num_gpus": 1, "num_threads": 4}
    assert with_gpu.notices == ["num_gpus 4 left out: this machine has 2 usable."]
    assert with_gpu.invocation({"num_gpus": 2}, 0, Path(), True).environ == {
        "CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"
    }
    assert (with_gpu.timing.duration_sec, without.timing.duration_sec) == (5, 2)
    assert list(with_gpu.front_objectives) == ["env_steps_per_sec", "gpu_util_pct"]
    assert without.front_objectives == {"env_steps_per_sec": "max", "cpu_cores": "min"}


@pytest.mark.parametrize("machine", [CPU_MACHINE, GPU_MACHINE])
@pytest.mark.parametrize("trainer", ["dqn", "train.py:train"])
def test_what_init_writes_is_valid_and_fits_the_machine(trainer, machine):
    experiment = load(starter_file(trainer, machine), machine=machine)
    assert experiment.space.knobs["num_gpus"] == list(range(len(machine.gpus) + 1))
    assert experiment.space.knobs["num_threads"] == [1, 2, 4]


scalars = (
    st.integers(-(10**9), 10**9)
    | st.floats(-1e9, 1e9).filter(lambda number: number % 1)
    | st.booleans()
    | st.text(max_size=8)
)


@with_files
@given(st.lists(scalars, min_size=1, max_size=6), st.sampled_from(["utf-8", "utf-16"]))
def test_any_values_survive_the_file_and_the_run_folder(values, encoding):
    keys = {"trainer": "train.py:train", "space": {"x": values}, "baseline": {"x": values[0]}}
    experiment = load(json.dumps(keys).encode(encoding))
    assert set(map(json.dumps, experiment.space.knobs["x"])) == set(map(json.dumps, values))
    assert (
        Request.model_validate_json(json.dumps(experiment.asked.model_dump())) == experiment.asked
    )


def test_a_damaged_file_loads_or_gives_a_space_error_and_never_anything_else():
    rng, refused = random.Random(0), 0
    whole = (
        CLEAN + "rules: [batch_size >= 2 * num_envs]\nderived: {update_every: batch_size // 8}\n"
    )
    pieces = [*"[]{}:,&*!|>'\"#%@`-?\t\n\x00\u2028 .e_0", "<<", "1e99", "null", "{}", "[]", ": "]
    for _ in range(400):
        text = whole
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 6]) :]
        try:
            load(text)
        except SpaceError as error:
            assert str(error).startswith("space.yaml:")
            refused += 1
    assert 200 < refused < 400


@given(st.lists(st.sampled_from(["a < b", "c != 2", "b + c > 3", "a * d < 5"]), max_size=4))
def test_the_grid_holds_exactly_the_points_that_obey_the_rules(rules):
    grid = toy_experiment(
        space={name: [1, 2, 3] for name in "abcd"}, baseline=dict.fromkeys("abcd", 1), rules=rules
    ).space.grid
    points = [dict(zip("abcd", values, strict=True)) for values in product([1, 2, 3], repeat=4)]
    expected = [point for point in points if all(eval(rule, {}, point) for rule in rules)]
    assert sorted(grid.points(), key=str) == expected
    assert grid.count == len(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("word", ["\u00e9", "donn\u00e9es \u2013 \u20ac", "Gr\u00f6\u00dfe"])
def test_a_value_with_accents_is_the_same_in_every_encoding(word, encoding):
    text = OWN + f"fixed: {{name: {word}}}\n"
    assert load(text.encode(encoding)).request.fixed == {"name": word}
