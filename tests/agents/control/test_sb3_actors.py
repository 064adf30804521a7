import copy
import pickle

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from control_helpers import make_control_env, make_model
from osaka_agents.control.sb3_actors import NumpyActor


def sample_observations(model):
    return np.random.default_rng(0).normal(0, 3, (50, *model.observation_space.shape))


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("Pendulum", {}),
        ("Pendulum", {"use_sde": True}),
        ("Pendulum", {"policy_kwargs": {"net_arch": []}}),
        ("CartPole", {"policy_kwargs": {"activation_fn": torch.nn.ReLU}}),
    ],
)
def test_actions_equal_predict_after_weights_change(task, options):
    model = make_model(PPO, make_control_env(task), **options)
    actor, observations = NumpyActor(model.policy), sample_observations(model)
    model.policy.action_net.weight.data *= 300  # Some actions are then clipped.
    expected = model.predict(observations, deterministic=True)[0]
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose([actor(obs) for obs in observations], expected, atol=1e-5)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_follows_the_copied_policy(clone):
    model = make_model(PPO)
    policy, actor = clone((model.policy, NumpyActor(model.policy)))
    policy.action_net.bias.data += 1
    obs = sample_observations(model)[0]
    assert actor(obs) == pytest.approx(model.predict(obs, deterministic=True)[0] + 1, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"policy_kwargs": {"activation_fn": torch.nn.ELU}}, False),
        ({"use_sde": True, "policy_kwargs": {"squash_output": True}}, False),
    ],
)
def test_only_plain_networks_are_supported(options, expected):
    assert NumpyActor.is_supported(make_model(PPO, **options).policy) == expected
