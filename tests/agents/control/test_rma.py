import gymnasium as gym
import numpy as np
import pytest
import torch

import osaka_agents
import osaka_env
from control_helpers import SMALL_SETTINGS, make_control_env, make_small_agent


def test_policy_is_that_of_the_oracle():
    env = make_control_env()
    agent, oracle = make_small_agent("rma", env), make_small_agent("ppo", env, mode="oracle")
    for each in (agent, oracle):
        osaka_agents.pretrain(each, env)
    actual, expected = agent.state_dict()["policy"], oracle.state_dict()
    policies = (state["weights"]["parameters"]["policy"] for state in (actual, expected))
    torch.testing.assert_close(*policies, rtol=0, atol=0)


def test_stream_hides_the_context_and_result_has_a_privilege():
    env, shapes = make_control_env(), set()
    agent = make_small_agent("rma", env)
    act = agent.act
    agent.act = lambda obs: shapes.add(obs.shape) or act(obs)
    result = osaka_agents.evaluate(agent, env, episodes=2)
    assert (shapes, result.about["privilege"]) == ({(3,)}, "context in pre-training")


def test_shipped_estimator_follows_switches_within_an_episode():
    sequence = [("lower", 60), ("higher", 60)]
    env = gym.make("OSAKA-Pendulum-v0", switch="step", sequence=sequence)
    agent, errors = osaka_agents.make("rma", env), []
    obs, _ = env.reset(seed=0)
    for _ in range(120):
        obs, *outcome, info = env.step(agent.act(obs))
        agent.observe(obs, *outcome)
        errors.append(agent.diagnostics()["gravity_estimate"] - info["gravity"])
    assert np.abs(errors)[[59, 119]].max() < 2  # The families are 9 or more apart.


def test_history_is_cleared_between_episodes():
    env = gym.make("OSAKA-Pendulum-v0")
    used, new = (osaka_agents.make("rma", env) for _ in range(2))
    osaka_agents.evaluate(used, env, episodes=1)
    obs = np.array([1, 0, 0.1], np.float32)
    assert used.act(obs) == new.act(obs)


def test_constant_context_raises():
    env = make_control_env(gravity_ranges={"only": 10})
    with pytest.raises(ValueError, match="no context to estimate"):
        osaka_agents.pretrain(make_small_agent("rma", env), env)


def test_pretraining_without_the_context_raises():
    env = make_control_env()
    agent = osaka_agents.make("rma", env, **SMALL_SETTINGS["rma"])
    with pytest.raises(TypeError, match="ShowContext"):
        agent.pretrain(osaka_env.pretraining_envs(env))
