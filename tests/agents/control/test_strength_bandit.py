import math

import numpy as np
import pytest

from osaka_agents.control.strength_bandit import StrengthBandit

LOW, HIGH = math.log(0.3), math.log(1.7)


@pytest.mark.parametrize("known_return", [3000, -150])
def test_learns_another_strength_for_each_gravity(known_return):
    bandit, rng = StrengthBandit(known_return, 10), np.random.default_rng(0)
    assert bandit.get_strength(LOW) == bandit.get_strength(HIGH) == 1
    for _ in range(15):
        for log_gravity, best in ((LOW, 0), (HIGH, 1)):
            strength = bandit.get_strength(log_gravity)
            loss = abs(strength - best) + rng.normal(0, 0.05)
            bandit.add_episode(log_gravity, strength, known_return - abs(known_return) * loss)
    restored = StrengthBandit(known_return, 10)
    restored.load_state_dict(bandit.state_dict())
    assert restored.get_strength(LOW) == bandit.get_strength(LOW) <= 0.5
    assert restored.get_strength(HIGH) == bandit.get_strength(HIGH) == 1


def test_returns_of_zero_are_accepted():
    bandit = StrengthBandit(0, 0)
    bandit.add_episode(LOW, 1, -5)
    assert bandit.get_strength(LOW) < 1
