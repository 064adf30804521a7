import copy
import functools
import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import osaka_env
from control_helpers import collect_reset_infos, make_task_env, run_episodes
from helpers import are_equal
from osaka_agents.storage.state_files import load_state, save_state
from osaka_env import ShowContext
from plain.envs import STOCK

ALL_PARAMETER_RANGES = {
    "mass_ranges": [(0.5, 2)] * 3,
    "gain_ranges": [(0.5, 2)] * 3,
    "reversal_probs": [0.5] * 3,
}


parametrize_tasks = pytest.mark.parametrize("name", STOCK)


def set_gravity(reference, gravity):
    simulator = reference.unwrapped
    if hasattr(simulator, "model"):
        simulator.model.opt.gravity[2] = -gravity
    else:
        setattr(simulator, "g" if hasattr(simulator, "g") else "gravity", gravity)


@parametrize_tasks
def test_nominal_gravity_matches_gymnasium_env(name):
    reference_id, nominal = STOCK[name]
    env, reference = make_task_env(name, gravity_ranges=[nominal] * 3), gym.make(reference_id)
    assert (env.observation_space, env.action_space) == (
        reference.observation_space,
        reference.action_space,
    )
    assert env.spec.max_episode_steps == reference.spec.max_episode_steps
    for actual, expected in zip(
        run_episodes(env, 250, seed=3), run_episodes(reference, 250, seed=3), strict=True
    ):
        assert np.array_equal(actual[0], expected[0])
        assert actual[1:4] == expected[1:4]
        assert expected[4].items() <= actual[4].items()


@parametrize_tasks
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_copies_match_gymnasium_env_at_their_gravity(name, mode):
    envs = gym.make_vec(f"OSAKA-{name}-v0", 2, mode, switch="step", alpha=0.5)
    envs.reset(seed=4)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(6)]
    outcomes = [envs.step(action) for action in actions]
    envs.close()
    assert len(np.unique([info["gravity"] for *_, info in outcomes])) > 3
    for index in range(2):
        (reference := gym.make(STOCK[name][0])).reset(seed=4 + index)
        for action, (obs, *_, info) in zip(actions, outcomes, strict=True):
            set_gravity(reference, info["gravity"][index])
            assert np.array_equal(reference.step(action[index])[0], obs[index])


@parametrize_tasks
@pytest.mark.parametrize("switch", ["episode", "step"])
def test_copy_pickle_and_state_dict_resume_identically(name, switch, tmp_path):
    make_env = functools.partial(
        make_task_env, name, alpha=0.6, switch=switch, time_limit=15, **ALL_PARAMETER_RANGES
    )
    env, loaded = make_env(), make_env()
    run_episodes(env, 25, seed=1)
    save_state(tmp_path / "state", env.state_dict(), {})
    loaded.load_state_dict(load_state(tmp_path / "state"))
    copies = [loaded, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = run_episodes(env, 40)
    for each in copies:
        assert are_equal(run_episodes(each, 40), expected)
        assert (each.spec.id, each.unwrapped.family_names) == (env.spec.id, env.family_names)


@parametrize_tasks
def test_seeded_reset_matches_new_env_from_spec(name):
    used = make_task_env(name, alpha=0.3, time_limit=15, **ALL_PARAMETER_RANGES)
    run_episodes(used, 50, seed=9)
    assert are_equal(run_episodes(used, 50, seed=2), run_episodes(gym.make(used.spec), 50, seed=2))


@parametrize_tasks
@pytest.mark.filterwarnings("ignore::UserWarning")  # Warnings about Gymnasium's own spaces.
def test_env_passes_gymnasium_and_sb3_checkers(name):
    for env in (
        make_task_env(name),
        make_task_env(name, phase="pretrain"),
        ShowContext(make_task_env(name, switch="step")),
    ):
        check_env(env, skip_render_check=True)
        sb3_check_env(env)


@parametrize_tasks
def test_ppo_trains_saves_and_loads_with_subprocess_envs(name, tmp_path):
    workers = SubprocVecEnv([functools.partial(gym.make, f"osaka_env:OSAKA-{name}-v0")] * 2)
    try:
        model = PPO("MlpPolicy", workers, n_steps=16, batch_size=16, n_epochs=1, device="cpu")
        model.learn(32).save(tmp_path / "model")
        obs = workers.reset()
    finally:
        workers.close()
    actions = [
        each.predict(obs, deterministic=True)[0]
        for each in (model, PPO.load(tmp_path / "model", device="cpu"))
    ]
    assert np.array_equal(*actions)
    assert make_task_env(name).action_space.contains(actions[0][0])


PINNED_GRAVITY_SUMS = [138.639, 167.172, 164.692, 164.692, 164.692]


def test_v0_contexts_are_pinned():
    """If this fails, a stream has changed: undo that, or register it as v1."""
    sums = [
        sum(info["gravity"] for info in collect_reset_infos(make_task_env(name), 20))
        for name in STOCK
    ]
    assert sums == pytest.approx(PINNED_GRAVITY_SUMS, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gravity_ranges": [(9, 10), (5, 2), (12, 13)]}, "the gravity range of lower is empty"),
        (
            {"gravity_ranges": [(9, 10), (), (12, 13)]},
            "the gravity range of lower must be a finite",
        ),
        ({"gravity_ranges": []}, "gravity_ranges needs an entry for each family"),
        ({"gravity_ranges": {}}, "gravity_ranges needs an entry for each family"),
        ({"gravity_ranges": [-9.81] * 3}, "gravity is a magnitude"),
        ({"mass_ranges": {"lowr": 2}}, "mass_ranges needs an entry for each family"),
        ({"gain_ranges": {"lower": (0, 1)}}, "mass and gain must be above 0"),
        ({"reversal_probs": [0, 2, 0]}, "must be a probability"),
        ({"switch": "never"}, "switch must be 'episode' or 'step'"),
        ({"episodes": 3, "horizon": 3}, "episodes=3 and horizon=3 are mutually exclusive"),
        ({"ways": 3}, "ways"),
    ],
    ids=str,
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_task_env("Pendulum", **arguments)


def test_missing_mujoco_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(ModuleNotFoundError, match=r"osaka-env\[mujoco\]"):
        make_task_env("Hopper")


def test_feedback_wrapper_raises():
    with pytest.raises(TypeError, match="needs targets, which a control env lacks"):
        osaka_env.DelayedFeedback(make_task_env("Pendulum"), 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [0, 0.5, 0.5]),
        ({"gravity_ranges": {"earth": 10, "moon": 2}}, [0, 0.5]),
        ({"reversal_probs": [1, 0, 0]}, [1, 0, 0]),
    ],
)
def test_cart_pole_v1_reverses_half_of_the_unknown_contexts(arguments, expected):
    infos = collect_reset_infos(gym.make("OSAKA-CartPole-v1", alpha=0, **arguments), 600)
    for family, probability in enumerate(expected):
        reversals = [info["reversed"] for info in infos if info["family"] == family]
        assert np.mean(reversals) == pytest.approx(probability, abs=0.1)
