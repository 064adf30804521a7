import numpy as np
import pytest

from control_helpers import make_control_env
from osaka_agents.control.rescaling import RandomLoad, encode_load

IS_VELOCITY = np.array([False, False, True])


@pytest.mark.parametrize(("load", "expected"), [(0.3, -1), (1, -1), (2, 0), (4, 1), (9, 1)])
def test_load_is_encoded_on_a_clipped_log_scale(load, expected):
    assert encode_load(load, max_load=4) == pytest.approx(expected)


def test_simulator_receives_the_action_divided_by_the_shown_load():
    env = RandomLoad(make_control_env(phase="pretrain"), IS_VELOCITY, max_load=4)
    env.reset(seed=0)
    loads, gains, speeds = [], [], []
    for _ in range(200):
        env.reset()
        obs = env.step(np.array([1.0]))[0]
        angle, velocity = env.unwrapped.state
        assert obs[:2] == pytest.approx([np.cos(angle), np.sin(angle)], abs=1e-6)
        loads.append(2 ** (obs[3] + 1))
        gains.append(env.unwrapped.last_u * loads[-1])
        speeds.append(obs[2] / velocity)
    assert 0.4 < np.mean(np.array(loads) == 1) < 0.6
    assert 3.5 < max(loads) <= 4
    assert np.abs(np.log(gains)).max() == pytest.approx(0.2, abs=0.01)
    assert np.abs(np.log(speeds)).max() == pytest.approx(0.15, abs=0.01)


def test_max_load_of_one_gives_no_load():
    env = RandomLoad(make_control_env("CartPole"), np.array([False, True] * 2), max_load=1)
    assert {env.reset(seed=seed)[0][-1] for seed in range(20)} == {-1}
