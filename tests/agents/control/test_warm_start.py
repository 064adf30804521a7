import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import osaka_agents
from control_helpers import make_control_env, make_small_agent
from osaka_agents.control.warm_start import copy_policy
from osaka_env import ShowContext


def test_copy_acts_as_the_source_for_any_context():
    source = make_small_agent("ppo", env := make_control_env())
    osaka_agents.pretrain(source, env)
    envs = VecNormalize(DummyVecEnv([lambda: ShowContext(env)]))
    model = PPO("MlpPolicy", envs, device="cpu", policy_kwargs={"log_std_init": -3})
    copy_policy(source.state_dict(), model)
    for obs in np.random.default_rng(0).uniform(-1, 1, (5, 4)):
        actual = model.predict(envs.normalize_obs(obs), deterministic=True)[0]
        assert actual == pytest.approx(source.act(obs[:3]), rel=1e-3)
    assert model.policy.log_std.item() == -3
