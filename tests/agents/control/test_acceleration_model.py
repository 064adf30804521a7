import numpy as np
import pytest
import torch

from control_helpers import make_control_env
from osaka_agents.control.acceleration_model import AccelerationModel


def record_transitions(count, **context):
    """Return `(obs, force, next_obs)` arrays of Pendulum, below its speed limit."""
    env = make_control_env(**{key: {"only": value} for key, value in context.items()})
    rng, transitions = np.random.default_rng(0), []
    env.reset(seed=0)
    for force in rng.uniform(-1, 1, (count, 1)):
        env.reset()
        obs = env.step(np.zeros(1))[0]
        transitions.append((obs, force, env.step(2 * force)[0]))
    return [np.array(part, np.float32) for part in zip(*transitions, strict=True)]


@pytest.fixture(scope="module")
def fitted_model():
    model = AccelerationModel(np.array([False, False, True]), force_size=1)
    tensors = map(torch.from_numpy, record_transitions(500, gravity_ranges=10))
    model.fit(*tensors, update_count=300, rng=np.random.default_rng(0))
    return model


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({"gravity_ranges": 3}, [0.3, 1]),
        ({"gravity_ranges": 20, "gain_ranges": 0.6}, [2, 0.6]),
        ({"gravity_ranges": 10, "reversal_probs": 1}, [1, -1]),
    ],
)
def test_regression_recovers_a_context_that_training_never_saw(fitted_model, context, expected):
    transitions = zip(*record_transitions(50, **context), strict=True)
    rows = [fitted_model.compute_regression(*transition) for transition in transitions]
    inputs, targets = (np.concatenate(part) for part in zip(*rows, strict=True))
    assert np.linalg.lstsq(inputs, targets)[0] == pytest.approx(expected, abs=0.05)
