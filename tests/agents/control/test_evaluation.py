"""All control agents, through the public interface."""

import copy
import json
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

import osaka_agents
from control_helpers import (
    SMALL_SETTINGS,
    collect_actions,
    make_control_env,
    make_small_agent,
)
from helpers import make_synbols
from osaka_agents.cli import main
from osaka_agents.storage.state_files import load_state, save_state

ONLINE_SETTINGS = {
    "ppo": {"mode": "online"},
    "sac": {"mode": "online"},
    "c-maml-rl": {"boundary_threshold": 100},
}


def test_summary_groups_returns_by_family_and_episodes_since_switch():
    env = make_control_env("CartPole", alpha=0.5, time_limit=30)
    result = osaka_agents.evaluate(osaka_agents.make("random", env), env, episodes=60)
    frame, summary = result.to_frame(), result.summary()
    episodes = frame.groupby(frame.episode_end.shift(fill_value=False).cumsum()).agg(
        total=("reward", "sum"), family=("family", "first"), context=("context", "first")
    )
    assert (summary["episodes"], summary["mean_return"]) == (
        60,
        pytest.approx(episodes.total.mean()),
    )
    by_family = episodes.groupby("family", observed=True).total
    assert summary["by_family"] == pytest.approx(by_family.mean().to_dict())
    adjusted = episodes.total - by_family.transform("mean") + episodes.total.mean()
    ages = episodes.groupby("context").cumcount()[episodes.context > 0]
    assert summary["recovery"][:3] == pytest.approx(adjusted.groupby(ages).mean()[:3].tolist())


def test_summary_excludes_unfinished_episode():
    env = make_control_env()
    summaries = [
        osaka_agents.evaluate(osaka_agents.make("random", env), env, steps=steps).summary()
        for steps in (5, 12, 17)
    ]
    assert [summary["episodes"] for summary in summaries] == [0, 1, 1]
    assert summaries[0]["mean_return"] is None
    assert summaries[1]["mean_return"] == summaries[2]["mean_return"]


def test_run_command_prints_stores_and_plots_returns(tmp_path, capsys):
    command = f"run OSAKA-CartPole-v0 --agent random --episodes 8 --seeds 2 --out {tmp_path}"
    assert main([*command.split(), "--json", "--plot", str(tmp_path / "plot.png")]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert osaka_agents.summarise(osaka_agents.load_results(tmp_path)) == [printed]
    assert printed["interval_return"] > 0
    assert (tmp_path / "plot.png").stat().st_size > 10_000
    assert main(command.split()) == 0
    assert f"{printed['mean_return']:.1f} ± " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "task"),
    [
        *((name, "Pendulum") for name in ONLINE_SETTINGS),
        ("ppo", "CartPole"),
        ("c-maml-rl", "CartPole"),
    ],
)
def test_agent_learns_online_and_resumes_from_state_file(name, task, tmp_path):
    env = make_control_env(task)
    before = (torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate())
    agent, loaded = (
        make_small_agent(name, env, seed=seed, **ONLINE_SETTINGS[name]) for seed in (0, 1)
    )
    osaka_agents.pretrain(agent, env)
    pretrained = copy.deepcopy(agent.state_dict())
    collect_actions(agent, env, steps=25)
    weights = [
        s["learner"]["slow"] if "learner" in s else s["weights"]["parameters"]["policy"]
        for s in (pretrained, agent.state_dict())
    ]
    with pytest.raises(AssertionError):
        torch.testing.assert_close(*(w.get("value", w) for w in weights), rtol=0, atol=0)
    save_state(tmp_path / "state", agent.state_dict(), {})
    loaded.load_state_dict(load_state(tmp_path / "state"))
    assert np.array_equal(collect_actions(loaded, env, seed=1), collect_actions(agent, env, seed=1))
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])
    assert before[2] == random.getstate()


class WrongShapeAgent:
    def act(self, obs):
        return np.zeros(2)

    def observe(self, *outcome):
        pass


@pytest.mark.parametrize(
    ("agent", "env", "settings", "message"),
    [
        (
            "sac",
            lambda: make_control_env("CartPole"),
            {},
            r"SAC needs a Box action space, .* Discrete\(2\)",
        ),
        ("ppo", make_synbols, {}, "on control envs only"),
        ("c-maml-rl", make_synbols, {}, "needs a control env"),
        ("c-maml", make_control_env, {}, "needs a supervised OSAKA env"),
        ("rl-pr", lambda: make_control_env("CartPole"), {}, "needs a supervised OSAKA env"),
        ("ppo", make_control_env, {"model": "model.zip"}, "could run code in it"),
        ("ppo", make_control_env, {"model": "os:getcwd"}, "must be a Stable-Baselines3 PPO"),
        (
            "ppo",
            make_control_env,
            {"model": lambda: PPO("MlpPolicy", "CartPole-v1")},
            "model.action_space is Discrete",
        ),
        (
            None,
            make_control_env,
            {},
            r"action array\(\[0., 0.\]\) does not fit the action space Box",
        ),
    ],
)
def test_incompatible_agent_raises(agent, env, settings, message):
    env, settings = env(), {k: v() if callable(v) else v for k, v in settings.items()}
    with pytest.raises((TypeError, ValueError), match=message):
        collect_actions(
            osaka_agents.make(agent, env, **settings) if agent else WrongShapeAgent(), env
        )


def test_example_runs_end_to_end(tmp_path, capsys):
    example = runpy.run_path(Path(__file__).parents[3] / "examples/hidden_gravity.py")
    example["main"](
        tmp_path / "plot.png",
        episodes=1,
        ppo_settings=SMALL_SETTINGS["ppo"],
        planner_settings=SMALL_SETTINGS["c-maml-rl"],
    )
    assert capsys.readouterr().out.count("mean return") == 3
    assert (tmp_path / "plot.png").stat().st_size > 10_000
