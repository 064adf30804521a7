import contextlib
import multiprocessing
import os
import random
import signal
import time
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pytest

import osaka_agents
from control_helpers import SMALL_SETTINGS
from helpers import SHORT_PRETRAINING, serialize_steps, write_table
from osaka_agents.common.hashing import compute_hash
from osaka_agents.storage import checkpoints
from osaka_agents.storage.checkpoints import Checkpoint
from osaka_env import pretraining_envs

pytestmark = pytest.mark.usefixtures("mine")

SINE = "OSAKA-Sinusoid-v0"
PPO = {"pretrain_steps": 96, "envs": 2, "hyperparameters": {"n_steps": 8, "batch_size": 8}}
PLANNER = SHORT_PRETRAINING | {"random_steps": 300, "candidates": 4, "horizon": 3, "width": 8}


@pytest.fixture(autouse=True)
def _frequent_checkpoints(monkeypatch):
    monkeypatch.setenv("OSAKA_CHECKPOINT_SECONDS", "0")


class InterruptingCheckpoint(Checkpoint):
    """Saves and raises `KeyboardInterrupt` at the given call of `offer`."""

    def __init__(self, offers):
        super().__init__(Path("checkpoint"), interval=0)
        self.remaining = offers

    def offer(self, state):
        self.remaining -= 1
        if not self.remaining:
            super().offer(state)
            raise KeyboardInterrupt


def interrupt_run():
    with pytest.raises(KeyboardInterrupt):
        osaka_agents.run(SINE, "mine:Interrupted", steps=30, out="store")
    return next(Path("store").glob(".running-*/checkpoint.safetensors"))


def finish_run():
    results = osaka_agents.run(SINE, "mine:Interrupted", steps=30, out="store")
    step_count = Path("steps").stat().st_size
    assert serialize_steps(results) == serialize_steps(
        osaka_agents.run(SINE, "mine:Interrupted", steps=30)
    )
    assert not list(Path("store").glob(".*"))
    return step_count


def test_same_command_resumes_after_keyboard_interrupt():
    interrupt_run()
    assert finish_run() == 31


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_damaged_checkpoint_is_logged_and_the_run_restarts(damage, caplog):
    checkpoint = interrupt_run()
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    assert finish_run() == 50
    assert f"{checkpoint.name} is damaged" in caplog.text


def test_unwritable_checkpoint_does_not_stop_the_run(caplog):
    Path("file").touch()
    agent = osaka_agents.make("mine:Mean", env := gym.make(SINE))
    result = osaka_agents.evaluate(agent, env, steps=3, checkpoint="file/checkpoint")
    assert result.summary()["steps"] == 3
    assert "continuing without a new checkpoint" in caplog.text


@pytest.mark.parametrize(
    ("env_id", "arguments", "name", "settings"),
    [
        ("Synbols", {"alpha": 0.7}, "c-maml", {"width": 4, "pretraining": False}),
        ("Synbols", {"alpha": 0.7}, "tide", {"width": 4, "pretraining": False, "replay": 3}),
        ("Table", {"path": "load.csv", "target": "Load"}, "rl-pr", {}),
        ("Bandit", {}, "rl-oupr", {}),
        ("CartPole", {}, "ppo", PPO | {"mode": "online", "online_rollout": 8}),
        ("Pendulum", {}, "ppo", PPO | {"mode": "oracle"}),
        ("Pendulum", {"switch": "step", "alpha": 0.8}, "c-maml-rl", PLANNER),
        ("Pendulum", {"time_limit": 8}, "rma", SMALL_SETTINGS["rma"]),
        ("Pendulum", {"time_limit": 8}, "context-ppo", SMALL_SETTINGS["context-ppo"]),
    ],
)
def test_resumed_run_equals_uninterrupted_run(env_id, arguments, name, settings):
    def run_with_checkpoint(checkpoint):
        env = gym.make(f"OSAKA-{env_id}-v0", **arguments)
        agent = osaka_agents.make(name, env, device="cpu", **settings)
        options = {"save_predictions": True, "progress": False, "checkpoint": checkpoint}
        return osaka_agents.evaluate(agent, env, steps=36, **options)

    write_table("load.csv")
    with pytest.raises(KeyboardInterrupt):
        run_with_checkpoint(InterruptingCheckpoint(13))
    resumed = run_with_checkpoint(InterruptingCheckpoint(-1))
    assert resumed.about["resumed_at"] == 13
    assert serialize_steps([resumed]) == serialize_steps([run_with_checkpoint(None)])


def test_checkpoint_file_is_read_once():
    env = gym.make(SINE)
    with mock.patch.object(checkpoints, "load_state", wraps=checkpoints.load_state) as load_state:
        for _ in range(2):
            agent = osaka_agents.make("mine:Mean", env)
            result = osaka_agents.evaluate(agent, env, steps=3, checkpoint="file")
    assert (result.about["resumed_at"], load_state.call_count) == (3, 1)


def test_checkpoint_of_another_run_is_rejected():
    env = gym.make(SINE)
    osaka_agents.evaluate(osaka_agents.make("mine:Mean", env), env, steps=3, checkpoint="file")
    for settings, seed, message in [({}, 1, "seed=0"), ({"rate": 1}, 0, "other code, settings")]:
        other = osaka_agents.make("mine:Mean", env, **settings)
        with pytest.raises(ValueError, match=message):
            osaka_agents.evaluate(other, env, seed=seed, steps=3, checkpoint="file")


@pytest.mark.parametrize(
    ("env_id", "name", "settings", "offers"),
    [
        ("Synbols", "c-maml", SHORT_PRETRAINING | {"width": 4, "warm_up_epochs": 2}, (1, 2, 3)),
        (
            "Synbols",
            "tide",
            {"width": 4, "max_epochs": 3, "epoch_size": 2, "validation_tasks": 1},
            (2,),
        ),
        ("Pendulum", "c-maml-rl", PLANNER | {"planned_steps": 60}, (1, 3)),
        ("CartPole", "ppo", PPO, (3,)),
        (
            "Pendulum",
            "context-ppo",
            SMALL_SETTINGS["context-ppo"] | {"pretrain_steps": 320},
            (3, 14),
        ),
        (
            "Pendulum",
            "ppo",
            PPO | {"hyperparameters": PPO["hyperparameters"] | {"use_sde": True}},
            (3,),
        ),
        (
            "Pendulum",
            "sac",
            {
                "pretrain_steps": 24,
                "envs": 1,
                "hyperparameters": {"learning_starts": 12, "batch_size": 4},
            },
            (5, 18),
        ),
    ],
)
def test_resumed_pretraining_equals_uninterrupted_pretraining(env_id, name, settings, offers):
    def pretrain_with_checkpoint(checkpoint):
        env = gym.make(f"OSAKA-{env_id}-v0")
        agent = osaka_agents.make(name, env, device="cpu", **settings)
        agent.pretrain(pretraining_envs(env), checkpoint)
        return compute_hash(agent.state_dict())

    uninterrupted = pretrain_with_checkpoint(complete_checkpoint := InterruptingCheckpoint(-1))
    for count in offers:
        with pytest.raises(KeyboardInterrupt):
            pretrain_with_checkpoint(InterruptingCheckpoint(count))
        assert (
            pretrain_with_checkpoint(resumed_checkpoint := InterruptingCheckpoint(-1))
            == uninterrupted
        )
        assert resumed_checkpoint.remaining - complete_checkpoint.remaining == count
        Path("checkpoint").unlink()


SCRIPT = """
import os
import osaka_agents

os.environ.update(variables)
agents = [
    "c-maml,width=8,max_epochs=8,epoch_size=5,validation_tasks=2",
    "rl-pr",
    "mine:Mean,pause=0.003",
]
results = osaka_agents.compare(
    "OSAKA-Sinusoid-v0", agents, steps=500, seeds=2, out="store", device="cpu", progress=False
).results
"""


def get_checkpoint_times(*directories):
    """Return the modification times of checkpoints. Temporary files are one level deeper."""
    times = set()
    with contextlib.suppress(FileNotFoundError):
        for directory in directories:
            times.update(file.stat().st_mtime for file in Path(directory).glob("*/*.safetensors"))
    return times


def test_results_are_unchanged_by_twenty_random_kills(monkeypatch, cache, tmp_path):
    monkeypatch.setenv("OSAKA_CHECKPOINT_SECONDS", "0.02")
    # A server with torch loaded, so that twenty starts do not take minutes.
    context, rng, kills = multiprocessing.get_context("forkserver"), random.Random(0), 0
    context.set_forkserver_preload(
        [
            "osaka_agents.experiments.comparison",
            "osaka_agents.meta_learning.continual_maml",
            "pandas",
        ]
    )
    while kills < 20:
        before = get_checkpoint_times("store", cache)
        command = context.Process(target=exec, args=(SCRIPT, {"variables": dict(os.environ)}))
        command.start()
        while command.is_alive() and get_checkpoint_times("store", cache) <= before:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.15))
        command.kill()
        command.join()
        assert command.exitcode == -signal.SIGKILL, f"the work ended after only {kills} kills"
        kills += 1
    exec(SCRIPT, resumed := {"variables": {}})
    assert any("resumed_at" in result.about for result in resumed["results"])
    monkeypatch.setenv("OSAKA_CACHE_DIR", str(tmp_path / "other-cache"))
    exec(SCRIPT.replace('"store"', '"whole"'), uninterrupted := {"variables": {}})
    assert serialize_steps(resumed["results"]) == serialize_steps(uninterrupted["results"])
