"""A result in Optuna's plots, in a database, and in a notebook."""

from datetime import timedelta
from pathlib import Path

import optuna
import pytest
from optuna import visualization
from simulation import simulate
from support import FORMAT_1, ROOT, toy_experiment
from typer.testing import CliRunner

import autotune
from autotune.cli import app

URL = "sqlite:///optuna.db"
MARKUP = "<img src=x onerror=alert(1)>"
KNOBS = {"envs": [1, 4, 16], "spare": [0, 1, 2], "net": [None, [64, 64], 1, True, MARKUP]}


def searched(folder="mine", rate=100, **keys):
    def model(task):
        return "it broke" if task.config["spare"] == 2 else rate * task.config["envs"]

    baseline = {"envs": 1, "spare": 0, "net": MARKUP}
    keys = {"space": KNOBS, "baseline": baseline, "budget": {"trials": 4}, **keys}
    simulate(folder, toy_experiment(**keys), model)
    return autotune.load(folder)


def export(folder="mine", url=URL):
    return CliRunner().invoke(app, ["report", folder, "--storage", url])


def stored():
    names = optuna.get_all_study_names(URL)
    return [optuna.load_study(study_name=name, storage=URL) for name in names]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::optuna.exceptions.ExperimentalWarning")
def test_the_plots_name_the_metrics_and_give_numbers_an_axis():
    study = searched(budget={"trials": 8}).study
    target = {"target": lambda trial: trial.values[0], "target_name": "env steps/s"}
    for name in ("contour", "edf", "optimization_history", "parallel_coordinate", "rank"):
        assert getattr(visualization, f"plot_{name}")(study, **target).data
    assert visualization.plot_hypervolume_history(study, [0, 10]).data
    assert [bars.name for bars in visualization.plot_param_importances(study).data] == [
        "env_steps_per_sec",
        "cpu_cores",
    ]
    assert visualization.plot_pareto_front(study).layout.xaxis.title.text == "env_steps_per_sec"
    axes = visualization.plot_slice(study, **target).select_xaxes()
    assert [axis.type for axis in axes] == ["log", "category", None]
    choices = study.trials[0].distributions["net"].choices
    assert choices[:4] == ("null", "[64, 64]", "1", "true")


def test_an_objective_that_was_not_measured_is_never_the_best():
    result = searched(objectives={"env_steps_per_sec": "max", "policy_lag": "min"})
    assert result.study.trials[0].values[1] == float("inf")
    assert export().exit_code == 0


def test_the_timeline_shows_when_the_trials_ran():
    study = autotune.load(ROOT / "results" / "example").study
    first, last = study.trials[0], study.trials[-1]
    assert first.duration > timedelta(seconds=1)
    assert first.datetime_complete < last.datetime_start
    assert visualization.plot_timeline(study).data


@pytest.mark.slow
def test_an_export_changes_no_earlier_study_and_makes_no_duplicate():
    optuna.create_study(study_name="mine", storage=URL).optimize(lambda trial: 7, n_trials=1)
    searched()
    searched("other/mine", rate=200)
    assert export().exit_code == export("other/mine").exit_code == 0
    stored()[1].set_user_attr("note", "kept")
    assert f"Study: {stored()[1].study_name}\n" in export().stdout
    assert stored()[1].user_attrs["note"] == "kept"

    first = stored()[1].study_name
    result = searched(budget={"trials": 5})
    assert f"Study: {first}-2\n" in export().stdout
    assert [len(study.trials) for study in stored()] == [1, 4, 4, 5]
    assert stored()[1].user_attrs["note"] == "kept"
    assert stored()[3].metric_names == ["env_steps_per_sec", "cpu_cores"]
    assert {trial.number for trial in stored()[3].best_trials} == set(result.pareto.trial)

    stored()[3].add_trial(optuna.trial.create_trial(values=[1, 1]))
    Path("mine").rename("renamed")
    assert f"Study: {first}-2\n" in export("renamed").stdout
    assert [len(study.trials) for study in stored()] == [1, 4, 4, 6]


def test_a_storage_that_cannot_be_written_is_bad_input_and_shows_no_password():
    searched(budget={"trials": 1})
    Path("notes.txt").write_text("Not a database. " * 20)
    for url, words in {
        "": "is not a URL",
        "optuna.db": "such as sqlite:///optuna.db",
        "sqlite://": "names no file",
        "sqlite:///absent/optuna.db": "unable to open database file",
        "sqlite:///notes.txt": "not a database",
        "nosuch://me:s3cret@127.0.0.1/db": "nosuch://me:***@127.0.0.1/db cannot be written",
    }.items():
        done = export(url=url)
        assert done.exit_code == 2
        assert words in done.output
        assert "s3cret" not in done.output
    assert Path("notes.txt").read_text() == "Not a database. " * 20


def test_a_notebook_gets_the_answer_with_a_users_text_escaped():
    html = searched(MARKUP, space={**KNOBS, "net": ["plain"]})._repr_html_()
    assert "the env steps per second" in html
    assert "net: &lt;img src=x" in html
    assert "<img" not in html


@pytest.mark.parametrize("name", ["command", "diagnosis", "verified"])
def test_a_notebook_shows_any_kind_of_run(name):
    result = autotune.load(FORMAT_1 / name)
    headline = repr(result).partition(": ")[2].rpartition("; ")[0]
    assert f"<b>{headline}</b>" in result._repr_html_()
