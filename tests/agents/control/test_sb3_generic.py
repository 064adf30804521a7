import sys
from unittest import mock

import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, TD3
from stable_baselines3.common.callbacks import BaseCallback

import osaka_agents
from control_helpers import SMALL_SETTINGS, collect_actions, make_control_env
from osaka_agents.common.hashing import compute_hash
from osaka_agents.control.sb3_generic import ALGORITHMS
from osaka_agents.storage.checkpoints import Checkpoint
from osaka_agents.storage.state_files import load_state, save_state
from osaka_env import pretraining_envs

NETWORK = {"policy_kwargs": {"net_arch": [8]}}
ON_POLICY = NETWORK | {"n_steps": 8, "batch_size": 4}
OFF_POLICY = NETWORK | {"learning_starts": 4, "batch_size": 4, "buffer_size": 100}
Q_LEARNING = OFF_POLICY | {"target_update_interval": 5, "exploration_final_eps": 0.5}
LSTM = {"net_arch": [8], "lstm_hidden_size": 4}
HYPERPARAMETERS = dict.fromkeys(ALGORITHMS, OFF_POLICY) | {
    "a2c": NETWORK,
    "ars": NETWORK | {"n_delta": 1, "zero_policy": False},
    "dqn": Q_LEARNING,
    "ppo": ON_POLICY | {"n_epochs": 1},
    "qrdqn": Q_LEARNING | {"policy_kwargs": {"net_arch": [8], "n_quantiles": 3}},
    "recurrent-ppo": ON_POLICY | {"n_epochs": 1, "policy_kwargs": LSTM},
    "trpo": ON_POLICY | {"n_critic_updates": 1},
}
ONLINE_ALGORITHMS = [name for name in ALGORITHMS if name != "ars"]


def make_env(algorithm):
    return make_control_env("CartPole" if "dqn" in algorithm else "Pendulum")


def make_agent(algorithm, **settings):
    settings = {"pretrain_steps": 16, "hyperparameters": HYPERPARAMETERS[algorithm]} | settings
    return osaka_agents.make("sb3", make_env(algorithm), algorithm=algorithm, **settings)


def hash_policy(agent):
    return compute_hash(agent.state_dict()["weights"]["parameters"]["policy"])


class TransitionRecorder(BaseCallback):
    """Records `(obs, buffer_action)` and the arguments of `observe` at each step of `learn`."""

    def __init__(self):
        super().__init__()
        self.transitions = []

    def _on_step(self):
        (info,), (obs,) = self.locals["infos"], self.locals["new_obs"]
        action = self.locals.get("buffer_actions", self.locals["actions"])[0]
        truncated = info["TimeLimit.truncated"]
        flags = (bool(self.locals["dones"][0]) and not truncated, truncated)
        outcome = (info.get("terminal_observation", obs), info["score"], *flags)
        self.transitions.append(((self.model._last_obs[0], action), outcome))
        return True


@pytest.mark.parametrize(
    ("algorithm", "mode"),
    [
        *((name, "online") for name in ONLINE_ALGORITHMS),
        ("recurrent-ppo", "frozen"),
        ("recurrent-ppo", "oracle"),
        ("td3", "oracle"),
        ("dqn", "blind"),
        ("ars", "oracle"),
    ],
)
def test_agent_learns_only_online_and_resumes_from_state_file(algorithm, mode, tmp_path):
    env = make_env(algorithm)
    agent, loaded = (make_agent(algorithm, mode=mode, seed=seed) for seed in (0, 1))
    osaka_agents.pretrain(agent, env)
    pretrained = hash_policy(agent)
    collect_actions(agent, env, steps=18)  # Ends within an episode and within a rollout.
    assert (hash_policy(agent) != pretrained) == (mode == "online")
    assert len(agent.state_dict()["bounds"][0]) == env.observation_space.shape[0] + (
        mode == "oracle"
    )
    save_state(tmp_path / "state", agent.state_dict(), {})
    loaded.load_state_dict(load_state(tmp_path / "state"))
    np.testing.assert_array_equal(*(collect_actions(a, env, 1, 16) for a in (loaded, agent)))
    assert compute_hash(loaded.state_dict()) == compute_hash(agent.state_dict())


class InterruptingCheckpoint(Checkpoint):
    def __init__(self, path, offer_count):
        super().__init__(path, interval=0)
        self.remaining = offer_count

    def offer(self, get_state):
        self.remaining -= 1
        if not self.remaining:
            super().offer(get_state)
            raise KeyboardInterrupt


@pytest.mark.parametrize("algorithm", sorted(set(ONLINE_ALGORITHMS) - {"ppo", "sac"}))
def test_resumed_pretraining_matches_uninterrupted_one(algorithm, tmp_path):
    def pretrain_agent(offer_count):
        agent = make_agent(algorithm, pretrain_steps=48, envs=2)
        checkpoint = InterruptingCheckpoint(tmp_path / "checkpoint", offer_count)
        agent.pretrain(pretraining_envs(make_env(algorithm)), checkpoint)
        return compute_hash(agent.state_dict()), -checkpoint.remaining

    expected, total_offers = pretrain_agent(0)
    interrupted_at = total_offers // 2
    with pytest.raises(KeyboardInterrupt):
        pretrain_agent(interrupted_at)
    assert pretrain_agent(0) == (expected, total_offers - interrupted_at)


@pytest.mark.parametrize(
    ("model_class", "name", "options"),
    [
        (A2C, "a2c", {}),
        (DQN, "dqn", {}),
        (QRDQN, "qrdqn", {}),
        (TD3, "td3", {"target_policy_noise": 0}),
    ],
)
def test_online_weights_match_learn_on_the_same_transitions(model_class, name, options):
    env, recorder = make_env(name), TransitionRecorder()
    arguments = HYPERPARAMETERS[name] | options | {"learning_rate": 0.01, "device": "cpu"}
    if model_class is not A2C:  # `learn` then trains after every step, as the agent does.
        arguments |= {"learning_starts": 0, "batch_size": 1, "train_freq": 1}
    model = model_class("MlpPolicy", env, seed=0, **arguments)
    agent = osaka_agents.make("sb3", env, model=model, mode="online", online_lr=0.01, device="cpu")
    initial = hash_policy(agent)
    # Both replay buffers return their latest transition.
    with mock.patch("numpy.random.randint", lambda low, high, size: np.full(size, high - 1)):
        model.learn(30, recorder)
        for agent._pending, outcome in recorder.transitions:
            agent.observe(*outcome)
    assert hash_policy(agent) != initial
    actual = agent.state_dict()["weights"]["parameters"]["policy"]
    torch.testing.assert_close(actual, model.policy.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"shared_lstm": True, "enable_critic_lstm": False}])
def test_recurrent_rollout_buffer_matches_learn(options):
    env, recorder = make_control_env(), TransitionRecorder()
    arguments = {"n_steps": 20, "batch_size": 10, "policy_kwargs": LSTM | options}
    model = RecurrentPPO("MlpLstmPolicy", env, seed=0, device="cpu", **arguments)
    agent = osaka_agents.make("sb3", env, model=model, mode="online", device="cpu")
    agent._model.train = model.train = lambda: None
    model.learn(40, recorder)  # The second rollout starts within an episode.
    for (obs, action), outcome in recorder.transitions:
        agent.act(obs)
        agent._pending = (obs, action)
        agent.observe(*outcome)
    actual, expected = agent._model.rollout_buffer, model.rollout_buffer
    for name in ("advantages", "returns", "log_probs", "episode_starts"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-3)
    # sb3-contrib stores the previous episode's last state at a start, and masks it in training.
    mask = 1 - expected.episode_starts[:, :, None, None]
    assert mask.sum() == 18
    for name in ("hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name) * mask, atol=1e-6)


def test_frozen_recurrent_model_keeps_its_state_within_an_episode():
    env = make_control_env()
    model = RecurrentPPO("MlpLstmPolicy", env, seed=0, device="cpu", policy_kwargs=LSTM)
    expected, stateless = [], []
    (obs, _), state, is_start = env.reset(seed=0), None, True
    for _ in range(30):
        stateless.append(model.predict(obs, deterministic=True)[0])
        action, state = model.predict(obs, state, np.array([is_start]), deterministic=True)
        expected.append(action)
        obs, _, _, is_start, _ = env.step(action)
        obs = env.reset()[0] if is_start else obs
    actual = collect_actions(osaka_agents.make("sb3", env, model=model), env, steps=30)
    np.testing.assert_allclose(actual, expected, atol=1e-7)
    assert not np.allclose(actual, stateless, atol=1e-5)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_sb3_matches_the_dedicated_agent(name):
    env, settings = make_control_env(), SMALL_SETTINGS[name] | {"mode": "online", "normalise": True}
    dedicated = osaka_agents.make(name, env, **settings)
    generic = osaka_agents.make("sb3", env, algorithm=name.upper(), **settings)
    np.testing.assert_array_equal(collect_actions(generic, env), collect_actions(dedicated, env))


def test_each_algorithm_has_its_own_cached_pretraining():
    def get_source(algorithm, mode):
        result = osaka_agents.evaluate(make_agent(algorithm, mode=mode), make_env("td3"), steps=1)
        return result.about["pretraining"]["source"]

    runs = [("td3", "frozen"), ("ddpg", "frozen"), ("td3", "online")]
    assert [get_source(*run) for run in runs] == ["ran", "ran", "cached"]


@pytest.mark.parametrize(("options", "expected_std"), [({}, 0.1), ({"action_noise": 0.2}, 0.2)])
def test_td3_explores_with_gaussian_noise(options, expected_std):
    agent = make_agent("td3", mode="online", pretrain_steps=1, hyperparameters=OFF_POLICY | options)
    osaka_agents.pretrain(agent, make_env("td3"))
    actions = [agent.act(agent.state_dict()["scaling"][0]) for _ in range(200)]
    # Torques span [-2, 2]. The standard error of the estimate is 1 / sqrt(2 * 200) = 5%.
    assert np.std(actions) / 2 == pytest.approx(expected_std, rel=0.2)


def test_dqn_explores_at_its_final_rate():
    env = make_env("dqn")
    model = DQN("MlpPolicy", env, seed=0, device="cpu", **Q_LEARNING | {"learning_starts": 1000})
    agent, (obs, _) = osaka_agents.make("sb3", env, model=model, mode="online"), env.reset(seed=0)
    greedy, actions = model.predict(obs, deterministic=True)[0], []
    for _ in range(400):
        actions.append(agent.act(obs))
        agent.observe(obs, 0.0, False, False)
    # Half of the uniform actions differ from the greedy one. The standard error is 0.022.
    assert np.mean(np.array(actions) != greedy) == pytest.approx(0.25, abs=0.08)


def test_online_rollout_replaces_the_rollout_length():
    agent, env = make_agent("a2c", mode="online", online_rollout=8), make_env("a2c")
    osaka_agents.pretrain(agent, env)
    pretrained = hash_policy(agent)
    collect_actions(agent, env, steps=7)
    assert hash_policy(agent) == pretrained
    collect_actions(agent, env, steps=1)
    assert hash_policy(agent) != pretrained


def test_model_with_its_own_rollout_loop_runs_frozen_but_not_online():
    env = make_control_env("CartPole")
    model = MaskablePPO("MlpPolicy", env, seed=0, device="cpu")
    expected, _ = model.predict(env.reset(seed=0)[0], deterministic=True)
    assert collect_actions(osaka_agents.make("sb3", env, model=model), env)[0] == expected
    with pytest.raises(ValueError, match="mode='online' is not available for MaskablePPO"):
        osaka_agents.make("sb3", env, model=model, mode="online")


def build_ppo():
    return PPO("MlpPolicy", make_control_env(), device="cpu")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "td4"}, "unknown algorithm 'td4'. Did you mean 'td3'"),
        ({"algorithm": "dqn"}, "DQN needs a Discrete action space"),
        ({"algorithm": "ars", "mode": "online"}, "mode='online' is not available for ARS"),
        ({"algorithm": "td3", "online_rollout": 8}, "on-policy algorithms only, got TD3"),
        ({"algorithm": "td3", "hyperparameters": {"action_noise": -1}}, "action_noise must be"),
        ({"algorithm": "a2c", "hyperparameters": {"tau": 1}}, "unknown A2C hyperparameter 'tau'"),
        ({"algorithm": "td3", "model": f"{__name__}:build_ppo"}, "must be a Stable-Baselines3 TD3"),
        ({"model": "model.zip"}, "could run code in it"),
        ({"model": "model.zip", "hyperparameters": {"gamma": 1}}, "cannot be combined with model"),
    ],
    ids=str,
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        osaka_agents.make("sb3", make_control_env(), **settings)


def test_missing_sb3_contrib_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sb3_contrib", None)
    assert make_agent("td3").algorithm is TD3
    with pytest.raises(ModuleNotFoundError, match=r"osaka-agents\[sb3-contrib\]"):
        make_agent("recurrent-ppo")
