"""--against: the baseline's returns from logs that the user already has."""

from pathlib import Path

import numpy as np
import pytest
from simulated_learning import Behaviour, Learner, codes, level, search
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.summary.writer.record_writer import RecordWriter

from autotune.errors import SpaceError
from autotune.store.baseline_logs import read_logs
from autotune.tuning.pipeline import plan_search

pytestmark = pytest.mark.usefixtures("no_fsync")

STEPS, LOGS = 400_000, Path("logs")
RATES = {32: 1000, 64: 3000, 192: 12_000}


def write_events(name, tags, steps=STEPS):
    """``tags`` has a function of the env steps for each scalar."""
    writer = EventFileWriter(str(LOGS / name))
    for at in range(2000, steps + 1, 2000):
        values = [Summary.Value(tag=tag, simple_value=value(at)) for tag, value in tags.items()]
        writer.add_event(Event(wall_time=at / 1000, step=at, summary=Summary(value=values)))
    writer.close()


def usual(steps):
    return level(8 * steps / STEPS, "rises")


def model_with(later="rises"):
    def model(config):
        batch = config["batch"]
        behaviour = Behaviour(RATES[batch], STEPS / 8, "rises", STEPS, updates_per_step=8 / batch)
        return behaviour._replace(later=later) if batch == 192 else behaviour

    return model


def search_against(later="rises"):
    learner, logs = Learner(model_with(later)), read_logs(LOGS)
    keys = {"space": {"batch": list(RATES)}, "baseline": {"batch": 32}, "guard": False}
    return search(learner, **keys, workflow=lambda state: plan_search(state, logs=logs)), learner


def test_the_budget_goes_to_candidates_which_train_to_the_end():
    for name in "ab":
        write_events(name, {"charts/episodic_return": usual, "charts/episodic_length": float})
    outcome, learner = search_against()
    assert outcome.best.config == {"batch": 192}
    assert outcome.answer.headline.endswith("with the same final return")
    assert "the baseline 250 on 2 logged runs" in outcome.answer.detail
    (timing,) = (task for task in learner.trainings if task.config == {"batch": 32})
    assert timing.rule.limit_sec < 30
    assert learner.now < 202


def test_a_candidate_that_ends_below_the_logs_is_not_recommended():
    write_events("a", {"charts/episodic_return": usual})
    outcome, _ = search_against(later="levels off")
    assert outcome.comparison.arms[0].verdict == "worse"
    assert outcome.best.config != {"batch": 192}


def test_logs_of_another_task_are_named_and_not_used():
    write_events("a", {"charts/episodic_return": lambda steps: usual(steps) - 900})
    outcome, _ = search_against()
    assert "logs_mismatch" in codes(outcome)
    assert (outcome.best.config, "logged" in outcome.answer.detail) == ({"batch": 64}, False)


def test_each_log_is_held_against_the_command_by_itself():
    for name, scale in (("a", 1), ("b", 0.2), ("c", 1)):
        write_events(
            name,
            {
                "charts/episodic_return": lambda at, scale=scale: (
                    scale * usual(at) - 20 * (scale < 1)
                )
            },
        )
    outcome, _ = search_against()
    assert "logs_mismatch" in codes(outcome)
    assert "the baseline 250 on 2 logged runs" in outcome.answer.detail


def test_a_running_mean_over_most_of_the_run_is_not_taken_for_its_end():
    def running_mean(steps):
        return np.mean([usual(at) for at in range(2000, steps + 1, 2000)])

    write_events("a", {"rollout/ep_rew_mean": running_mean, "rollout/ep_len_mean": lambda _: 4000})
    outcome, _ = search_against()
    assert outcome.best.config == {"batch": 64}
    assert "final" not in outcome.answer.headline


def test_logs_that_come_after_a_search_get_a_budget_of_their_own():
    keys = {"space": {"batch": [32, 64]}, "baseline": {"batch": 32}}
    assert search(model_with(), **keys).whole_run.checked_share < 0.5
    write_events("a", {"charts/episodic_return": usual})
    logs = read_logs(LOGS)
    outcome = search(model_with(), **keys, workflow=lambda state: plan_search(state, logs=logs))
    assert outcome.answer.headline.endswith("with the same final return")


def test_a_monitor_file_goes_before_events_unless_it_counts_frames():
    write_events("a", {"charts/episodic_return": usual})
    rows = (f"{usual(at)},8000,{at}\n" for at in range(2000, STEPS + 1, 2000))
    (LOGS / "monitor.csv").write_text("#\nr,l,t\n" + "".join(rows))
    np.savez(LOGS / "a" / "evaluations.npz", timesteps=[STEPS], results=[[250]])
    assert "the baseline 250 on 1 logged run" in search_against()[0].answer.detail


def test_the_episodes_of_a_final_evaluation_are_one_point():
    write_events("a", {"charts/episodic_return": usual})
    (file,) = (LOGS / "a").iterdir()
    with file.open("ab") as stream:
        for number, value in enumerate([300, 200, 100]):
            summary = Summary(value=[Summary.Value(tag="eval/episodic_return", simple_value=value)])
            RecordWriter(stream).write(Event(step=number, summary=summary).SerializeToString())
    assert [point[1:] for point in read_logs(LOGS)[0].evaluations] == [(STEPS, 200)]


def test_logs_of_another_length_are_left_out_with_a_word():
    write_events("short", {"charts/episodic_return": usual}, STEPS // 2)
    outcome, learner = search_against()
    assert "short" in learner.listener.notices[0]
    assert "runs for 400,000 env steps" in learner.listener.notices[0]
    assert outcome.whole_run.checked_share < 0.5


def test_evaluations_and_training_returns_are_told_apart_from_other_scalars():
    others = dict.fromkeys(["losses/reward_loss", "rollout/reward_std"], float)
    write_events("a", {"train/returns": lambda _: 1, "eval/mean_reward": lambda _: 2, **others})
    (run,) = read_logs(LOGS)
    assert (run.training[-1][1:], run.evaluations[-1][1:]) == ((STEPS, 1), (STEPS, 2))


def test_the_monitor_files_of_several_envs_are_one_run_and_a_torn_line_is_skipped():
    LOGS.mkdir()
    (LOGS / "0.monitor.csv").write_text('#{"t_start": 1}\nr,l,t\n1,10,0.1\n3,10,0.3\n9,1')
    (LOGS / "1.monitor.csv").write_text('#{"t_start": 1}\r\nr,l,t\r\n2,20,0.2\r\n')
    np.savez(LOGS / "evaluations.npz", timesteps=[40], results=[[4, 6]])
    (run,) = read_logs(LOGS)
    assert [point[1:] for point in run.training] == [(10, 1), (30, 2), (40, 3)]
    assert run.evaluations == ((0, 40, 5),)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (None, "does not exist"),
        ("notes.txt", "holds no returns"),
        ("monitor.csv", "cannot be read"),
    ],
)
def test_a_folder_with_no_usable_log_is_refused(name, words):
    if name:
        LOGS.mkdir()
        (LOGS / name).write_text("nothing\nof use\n")
    with pytest.raises(SpaceError, match=words):
        read_logs(LOGS)
