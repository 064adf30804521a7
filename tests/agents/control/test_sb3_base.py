import copy
from unittest import mock

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common import base_class
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import osaka_agents
import osaka_env
from control_helpers import (
    SMALL_SETTINGS,
    collect_actions,
    make_control_env,
    make_small_agent,
)
from osaka_agents.common.hashing import compute_hash
from osaka_agents.storage.state_files import save_state


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_mode_determines_pretraining_families_inputs_and_privilege(name, monkeypatch):
    env, families = make_control_env(time_limit=1), []
    reset = osaka_env.HiddenContext.reset

    def record_reset(self, **arguments):
        obs, info = reset(self, **arguments)
        families.extend([info["family"]] * (self.phase == "pretrain"))
        return obs, info

    monkeypatch.setattr(osaka_env.HiddenContext, "reset", record_reset)
    actual = {}
    for mode in ("frozen", "online", "blind", "oracle", "oracle"):
        families.clear()
        agent = make_small_agent(name, env, mode=mode)
        about = osaka_agents.evaluate(agent, env, steps=2).about
        inputs = len(agent.state_dict()["bounds"][0])
        actual[mode, about["pretraining"]["source"]] = (
            about.get("privilege"),
            any(families),
            inputs,
        )
    assert actual == {
        ("frozen", "ran"): (None, False, 3),
        ("online", "cached"): (None, False, 3),
        ("blind", "ran"): ("all families", True, 3),
        ("oracle", "ran"): ("context", True, 4),
        ("oracle", "cached"): ("context", False, 4),
    }


@pytest.mark.parametrize(("name", "algorithm"), [("ppo", PPO), ("sac", SAC)])
def test_user_model_keeps_its_normalization_and_is_not_modified(name, algorithm):
    env = make_control_env()
    normalized = VecNormalize(DummyVecEnv([make_control_env]))
    model = algorithm("MlpPolicy", normalized, **SMALL_SETTINGS[name]["hyperparameters"]).learn(16)
    before = copy.deepcopy(model.policy.state_dict())
    obs, _ = env.reset(seed=0)
    expected, _ = model.predict(normalized.normalize_obs(obs), deterministic=True)
    np.testing.assert_allclose(
        collect_actions(osaka_agents.make(name, env, model=model), env)[0], expected, atol=1e-7
    )
    rollout = {"online_rollout": 16} if name == "ppo" else {}
    collect_actions(osaka_agents.make(name, env, model=model, mode="online", **rollout), env)
    torch.testing.assert_close(model.policy.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("mode", "expected"), [("frozen", 2), ("blind", 6)])
def test_all_families_factor_multiplies_only_privileged_pretraining(mode, expected):
    agent = make_small_agent("ppo", env := make_control_env(), mode=mode, all_families_factor=3)
    osaka_agents.pretrain(agent, env)
    optimizer = agent.state_dict()["weights"]["parameters"]["policy.optimizer"]
    assert optimizer["state"][0]["step"] == expected  # A rollout has two minibatches.


def test_learning_rate_decays_linearly_in_pretraining():
    rates = []

    def record_rate(optimizer, learning_rate):
        rates.append(learning_rate)

    env = make_control_env()
    agent = make_small_agent("ppo", env, pretrain_steps=128, decay_lr=True)
    with mock.patch.object(base_class, "update_learning_rate", record_rate):
        osaka_agents.pretrain(agent, env)
    assert rates == pytest.approx([3e-4 * fraction for fraction in (0.75, 0.5, 0.25, 0)])


def test_weights_file_cannot_set_model(tmp_path):
    save_state(tmp_path / "w", {}, {"agent": "ppo", "settings": {"model": "os:abort"}})
    with pytest.raises(ValueError, match="was made with model="):
        osaka_agents.make("ppo", make_control_env(), weights=tmp_path / "w")


def test_online_sac_has_a_distinct_fingerprint_only_with_rollout_options():
    def get_fingerprint(**settings):
        return osaka_agents.make("sac", make_control_env(), **settings).fingerprint

    assert get_fingerprint(mode="online") is get_fingerprint(normalise=True) is None
    expected = compute_hash([None, "rollout options"])
    assert get_fingerprint(mode="online", normalise=True) == expected
    assert get_fingerprint(mode="online", hyperparameters={"train_freq": 2}) == expected
