import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import osaka_agents
import osaka_env
from control_helpers import collect_actions, make_control_env, make_small_agent
from osaka_agents.control.context_ppo import ContextPpo
from osaka_env.envs.control.physics import apply_to_pendulum


def test_pretraining_sees_only_the_known_family():
    gravities = []

    def apply(env, context):
        gravities.append(context["gravity"])
        apply_to_pendulum(env, context | {"mass": 1, "gain": 1, "reversed": 0})

    families = {"known": {"gravity": (9, 10)}, "other": {"gravity": 2}}
    env = osaka_env.HiddenContext(gym.make("Pendulum-v1", max_episode_steps=5), apply, families)
    agent = make_small_agent("context-ppo", env, velocity_indices=[2])
    osaka_agents.pretrain(agent, env)
    assert len(gravities) > 10
    assert min(gravities) >= 9
    assert "privilege" not in osaka_agents.evaluate(agent, env, steps=1).about


def test_estimate_restarts_at_a_switch_within_an_episode():
    gravities = {"known": (8.0, 11.0), "low": 3, "high": 14}
    sequence = [("low", 10), ("high", 30)]
    env = gym.make("OSAKA-Pendulum-v0", gravity_ranges=gravities, switch="step", sequence=sequence)
    diagnostics = osaka_agents.evaluate(osaka_agents.make("context-ppo", env), env).diagnostics
    assert diagnostics["gravity_estimate"][[9, 39]] == pytest.approx([3, 14], abs=1.5)
    assert diagnostics["restarted"][1:].argmax() + 1 in (10, 11)


def test_balances_a_pole_whose_actuator_reverses():
    sequence = [("pretraining", 1), ("higher", 1), ("pretraining", 1)]
    env = gym.make("OSAKA-CartPole-v1", reversal_probs={"higher": 1}, sequence=sequence)
    adaptive, frozen = (
        osaka_agents.evaluate(osaka_agents.make(name, env), env).summary()["by_family"]
        for name in ("context-ppo", "ppo")
    )
    assert adaptive["pretraining"] == adaptive["higher"] == frozen["pretraining"] == 500
    assert frozen["higher"] < 20


def test_strength_zero_ignores_the_gravity():
    envs = [gym.make("OSAKA-Pendulum-v0", sequence=[(name, 1)]) for name in ("lower", "higher")]
    actions = {}
    for strength in (0, 1):
        agents = [osaka_agents.make("context-ppo", env, strength=strength) for env in envs]
        for agent, env in zip(agents, envs, strict=True):
            collect_actions(agent, env, steps=30)
        actions[strength] = [agent.act(np.array([1, 0, 0.1])) for agent in agents]
    assert actions[0][0] == actions[0][1]
    assert abs(actions[1][0]) < 0.7 * abs(actions[1][1])


@pytest.mark.parametrize("action_space", [spaces.Discrete(3), spaces.Box(0, 1, (1,))])
def test_actions_that_are_not_forces_raise(action_space):
    with pytest.raises(TypeError, match="actions that are forces"):
        ContextPpo(spaces.Box(-1, 1, (2,)), action_space)


def test_velocity_index_outside_the_observation_raises():
    with pytest.raises(ValueError, match="exceeds the observation's size 3"):
        osaka_agents.make("context-ppo", make_control_env(), velocity_indices=[3])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"velocity_indices": [0, 1, 2]}, "selects 3 entries, over the limit of 2"),
        ({"vertical_index": 0}, r"vertical_index=0 is not among the velocities \[2\]"),
    ],
)
def test_invalid_velocities_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        osaka_agents.make("context-ppo", make_control_env(), **settings)


def test_known_family_gets_the_actions_of_frozen_ppo():
    env = gym.make("OSAKA-Hopper-v0", sequence=[("pretraining", 1)])
    actual, expected = (
        collect_actions(osaka_agents.make(name, env), env) for name in ("context-ppo", "ppo")
    )
    assert np.array_equal(actual, expected)
