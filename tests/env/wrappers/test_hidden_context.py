import gymnasium as gym
import numpy as np
import pytest

import osaka_env
from control_helpers import collect_reset_infos, make_task_env, run_episodes
from helpers import get_info_column
from osaka_env import Coin, HiddenContext, ShowContext


def test_contexts_follow_family_ranges_and_pretraining_uses_the_first():
    ranges = {"earth": (9, 10), "moon": (1, 2)}
    infos = collect_reset_infos(make_task_env("CartPole", gravity_ranges=ranges), 300)
    assert {info["family"] for info in infos} == {0, 1}
    for info in infos:
        low, high = list(ranges.values())[info["family"]]
        assert low <= info["gravity"] <= high
    make_env = osaka_env.pretraining_envs(make_task_env("CartPole", gravity_ranges=ranges, alpha=1))
    gravities = [
        [i["gravity"] for i in collect_reset_infos(make_env(p), 50)]
        for p in ("pretrain", "validation")
    ]
    assert len(np.unique(gravities)) == 100
    assert np.min(gravities) >= 9
    all_family_env = osaka_env.pretraining_envs(make_task_env("CartPole"), all_families=True)(
        "pretrain"
    )
    assert {info["family"] for info in collect_reset_infos(all_family_env, 50)} == {0, 1, 2}


@pytest.mark.parametrize(
    ("family_probs", "all_families", "expected"),
    [
        ([0.5, 0.25, 0.25], True, [{0}, {0}, {1}, {2}]),
        ([0, 0.75, 0.25], True, [{1}, {1}, {1}, {2}]),
        ([0.5, 0.25, 0.25], True, [{0, 1, 2}] * 2),  # Too few envs for three families.
        ([0.5, 0.25, 0.25], False, [{0}] * 4),
    ],
)
def test_parallel_envs_are_divided_among_families(family_probs, all_families, expected):
    env = make_task_env("CartPole", family_probs=family_probs)
    make_env = osaka_env.pretraining_envs(env, all_families=all_families)
    for index, families in enumerate(expected):
        (pretraining_env := make_env("pretrain")).stratify_family(index, len(expected))
        assert {info["family"] for info in collect_reset_infos(pretraining_env, 40)} == families
    with pytest.raises(ValueError, match="only to a pre-training env"):
        env.stratify_family(0, 4)


def test_default_run_has_thirty_switches_independent_of_actions():
    env = make_task_env("CartPole")
    assert all(
        collect_reset_infos(env, env.episodes, seed)[-1]["context"] >= 30 for seed in range(10)
    )
    env = make_task_env("CartPole", switch="step", alpha=0.9)
    outcomes = run_episodes(env, env.horizon, seed=0)
    assert get_info_column(outcomes, "switched").sum() == outcomes[-1][4]["context"] >= 30
    env.reset(seed=0)
    for *_, expected in outcomes:
        *_, terminated, _, info = env.step(0)
        assert info["gravity"] == expected["gravity"]
        if terminated:
            env.reset()


def set_force(env, context):
    env.force, env.gravity = context["force"] * (1 - 2 * context["flipped"]), 0.0025


def test_show_context_appends_parameters_of_the_next_step():
    families = {
        "known": {"force": (0.001, 0.002), "flipped": 0},
        "strong": {"force": 0.005, "flipped": Coin(0.5)},
    }
    hidden = HiddenContext(
        gym.make("MountainCar-v0"), set_force, families, switch="step", alpha=0.5
    )
    env = ShowContext(hidden)
    obs, _ = env.reset(seed=0)
    for _ in range(30):
        next_obs, *_, info = env.step(2)
        assert obs[2:] == pytest.approx([(info["force"] - 0.003) / 0.002, 2 * info["flipped"] - 1])
        acceleration = next_obs[1] - obs[1] + 0.0025 * np.cos(3 * obs[0])
        assert acceleration == pytest.approx(info["force"] * (1 - 2 * info["flipped"]), abs=1e-6)
        obs = next_obs
    assert osaka_env.pretraining_envs(env)("pretrain", 2).single_observation_space.shape == (4,)
