"""Scripts that insist on a tracker's server reach a mock of it alone, and never in a trial."""

import base64
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import mock_tracker
import pytest
from mock_tracker import SERVER
from support import TESTS

# It notes and refuses what a library addresses to any other host, before a packet is made.
GUARD = """
import os, sys

def refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost", None):
        with open(os.environ["OTHER_HOSTS"], "a") as file:
            print(host, file=file)
        raise OSError(f"{host} is not loopback")

sys.addaudithook(refuse_other_hosts)
"""
ENVIRON = {
    "DO_NOT_TRACK": "true",
    "WANDB_BASE_URL": SERVER,
    "WANDB_API_KEY": "a" * 40,
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "SWANLAB_API_HOST": SERVER,
    "SWANLAB_API_KEY": "a" * 21,
    "COMET_URL_OVERRIDE": f"{SERVER}/clientlib/",
    "COMET_API_KEY": "a" * 25,
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "COMET_AUTO_LOG_ENV_DETAILS": "false",  # or it asks the clouds' metadata services where it is
    **{f"CLEARML_{part}_HOST": SERVER for part in ("API", "WEB", "FILES")},
    **{f"CLEARML_API_{part}_KEY": "key" for part in ("ACCESS", "SECRET")},
    "NEPTUNE_PROJECT": "team/project",
    "NEPTUNE_API_TOKEN": base64.b64encode(
        json.dumps({"api_address": SERVER, "api_url": SERVER, "api_key": "key"}).encode()
    ).decode(),
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_EXPERIMENT_ID": "7",
    "MLFLOW_EXPERIMENT_NAME": "inherited",
    "MLFLOW_RUN_ID": "ab" * 16,
}
FILES = {
    ".env": "WANDB_MODE=online\nSWANLAB_MODE=online\nCLEARML_OFFLINE_MODE=0\nNEPTUNE_MODE=sync\n",
    "swanlab.yaml": "mode: online\n",
    "model.txt": "weights",
}
START = f"""
import os, time
import dotenv, gymnasium
dotenv.load_dotenv(".env", override=True)
SERVER = {SERVER!r}
"""
TRAIN = """
env = gymnasium.make("CartPole-v1")
env.reset()
while True:
    time.sleep(0.002)
    if any(env.step(0)[2:4]):
        env.reset()
"""
SCRIPTS = {
    "wandb": """
        import wandb
        assert wandb.login(key="a" * 40, relogin=True, verify=True)
        wandb.setup(wandb.Settings(mode="online"))
        for choice in ({"mode": "online"}, {"settings": wandb.Settings(mode="online")}, {}):
            run = wandb.init(project="p", config={"rate": 1}, monitor_gym=True, **choice)
            wandb.config.setdefaults({"algo": "PPO"})
            assert wandb.config.rate == 1 and run.name + run.id
            wandb.log({"return": 1.0}, step=1)
            open(os.path.join(run.dir, "model.zip"), "w").close()
            wandb.save("model.txt")
            artifact = wandb.Artifact("model", "model")
            artifact.add_file("model.txt")
            run.log_artifact(artifact)
            run.finish()
    """,
    "swanlab": """
        import swanlab
        swanlab.login(api_key="a" * 21, host=SERVER)
        for choice in ({"mode": "cloud"}, {}):
            run = swanlab.init(project="p", config={"rate": 1}, **choice)
            assert swanlab.config["rate"] == 1 and run.name + run.id
            swanlab.log({"return": 1.0}, step=1)
            open(os.path.join(run.dir, "model.zip"), "w").close()
            swanlab.finish()
    """,
    "mlflow": """
        import mlflow
        mlflow.set_tracking_uri(SERVER)
        mlflow.set_registry_uri(SERVER)
        assert mlflow.get_experiment_by_name("old").experiment_id
        for _ in range(2):  # the first resumes the inherited run
            with mlflow.start_run() as run:
                mlflow.log_param("rate", 1)
                mlflow.log_metric("return", 1.0, step=1)
                mlflow.log_artifact("model.txt")
                assert run.info.run_name
        mlflow.start_run(experiment_id="12")
        mlflow.end_run()
        mlflow.set_experiment(experiment_id="13")
        with mlflow.start_run(run_id="cd" * 16) as run:
            assert run.info.run_id == "cd" * 16
            mlflow.log_artifact("model.txt")
        mlflow.create_experiment("new", artifact_location=f"{SERVER}/artifacts")
        mlflow.set_experiment("new")
        mlflow.log_artifact("model.txt")
        client = mlflow.MlflowClient(SERVER, SERVER)
        client.log_metric("ef" * 16, "return", 1.0)
        client.create_registered_model("policy")  # it fails if an earlier trial's store is used
        assert mlflow.MlflowClient("file:own").get_experiment_by_name("old") is None
    """,
    "comet": """
        import comet_ml
        comet_ml.login(api_key="a" * 25)
        config = comet_ml.ExperimentConfig(disabled=False, log_env_details=False)
        for start in (
            lambda: comet_ml.Experiment(project_name="p", disabled=False),
            lambda: comet_ml.ExistingExperiment(previous_experiment="a" * 32),
            lambda: comet_ml.start(online=True),
            lambda: comet_ml.start(online=True, experiment_config=config),
            lambda: comet_ml.start(mode="get", experiment_key="b" * 32),
        ):
            experiment = start()
            experiment.set_name("name")
            experiment.log_parameters({"rate": 1})
            experiment.log_metric("return", 1.0, step=1)
            experiment.log_model("policy", "model.txt")
            experiment.log_artifact(comet_ml.Artifact("model", "model"))
            assert experiment.get_key()
            experiment.end()
    """,
    "clearml": """
        os.environ.pop("CLEARML_OFFLINE_MODE")
        from clearml import OutputModel, Task
        Task.set_offline(False)
        task = Task.init("p", "name", output_uri=f"{SERVER}/models")
        assert task.connect({"rate": 1})["rate"] == 1 and task.name + task.id
        task.execute_remotely("queue")
        task.get_logger().report_scalar("return", "train", 1.0, 1)
        task.upload_artifact("model", "model.txt", wait_on_upload=True)
        OutputModel(task).update_weights("model.txt")
        task.update_output_model("model.txt")
        task.flush()
    """,
    "neptune": """
        import neptune
        for choice in ({"mode": "sync"}, {"with_id": "P-1"}):
            run = neptune.init_run(**choice)
            run["config"] = {"rate": 1}
            run["return"].append(1.0)
            run["model"].upload("model.txt")
            run.wait()
            assert run["sys/id"].fetch() and run["config/rate"].fetch() == 1
            run.stop()
        neptune.init_project(mode="sync").stop()
        neptune.init_model(key="MOD", mode="sync").stop()
    """,
    "neptune_scale": """
        import neptune_scale
        if __name__ == "__main__":  # it uploads from a process that it spawns
            with neptune_scale.Run(experiment_name="name", mode="async") as run:
                run.log_configs({"rate": 1})
                run.log_metrics({"return": 1.0}, step=1)
    """,
}


@pytest.mark.parametrize("tracker", SCRIPTS)
def test_a_script_that_reaches_its_server_alone_does_not_in_a_trial(run_in, tmp_path, tracker):
    project, guard, other_hosts = (tmp_path / name for name in ("project", "guard", "hosts"))
    project.mkdir()
    guard.mkdir()
    other_hosts.touch()
    (guard / "sitecustomize.py").write_text(GUARD)
    training = f"if __name__ == '__main__':{textwrap.indent(TRAIN, '    ')}"
    script = START + textwrap.dedent(SCRIPTS[tracker]) + training
    for name, text in {**FILES, "train.py": script}.items():
        (project / name).write_text(text)
    path = os.pathsep.join(map(str, [guard, TESTS, TESTS.parent]))
    environ = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environ |= {**ENVIRON, "PYTHONPATH": path, "OTHER_HOSTS": str(other_hosts)}

    command = [*run_in("trackers"), sys.executable, mock_tracker.__file__]
    subprocess.run(command, cwd=project, env=environ, check=True, timeout=240)

    outcome = json.loads(Path(project, "outcome.json").read_text())

    assert outcome["alone"]
    assert not outcome["failures"], outcome["failures"][0]
    assert (outcome["requests"], other_hosts.read_text()) == ([], "")
    # With ClearML imported, the fork server only sometimes finds that it is safe to fork.
    assert outcome["forked"] == [False, True] or tracker == "clearml"
