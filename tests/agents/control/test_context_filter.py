import numpy as np
import pytest

from osaka_agents.control.context_filter import ContextFilter


def test_estimate_is_the_ridge_solution_without_switches():
    rng, context_filter = np.random.default_rng(0), ContextFilter(noise_var=2, hazard=1e-12)
    x = rng.normal(size=(10, 3, 2))
    y = x @ [0.4, -1] + rng.normal(size=(10, 3))
    for inputs, targets in zip(x, y, strict=True):
        context_filter.add_transition(inputs, targets)
    x, y = x.reshape(-1, 2), y.ravel()
    expected = np.linalg.solve(np.eye(2) + x.T @ x / 2, np.ones(2) + x.T @ y / 2)
    assert context_filter.estimate == pytest.approx(expected)


def test_restart_keeps_the_estimate_until_the_next_transition():
    context_filter, x = ContextFilter(noise_var=1, hazard=1e-12), np.eye(2)
    for _ in range(9):
        context_filter.add_transition(x, np.array([2.0, 2.0]))
    context_filter.restart()
    assert context_filter.estimate == pytest.approx([1.9, 1.9])
    context_filter.add_transition(x, np.zeros(2))
    assert context_filter.estimate == pytest.approx([0.5, 0.5])
