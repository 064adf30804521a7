import numpy as np
import pytest
import torch

from osaka_agents.control.history_estimator import HistoryEstimator


def test_batched_estimates_equal_those_of_explicit_windows():
    estimator, history = HistoryEstimator(5, 2, history=3, seed=0), 3
    estimator.prior.data += torch.tensor([0.3, -0.6])
    transitions = np.random.default_rng(0).normal(size=(9, 5)).astype(np.float32)
    episodes = np.array([0, 0, 0, 0, 0, 1, 1, 2, 2])
    actual = estimator(torch.tensor(transitions[None]), torch.tensor(episodes[None]))[0]
    for step in range(9):
        window = [i for i in range(step + 1) if episodes[i] == episodes[step]][-history:]
        terms = np.array([estimator.compute_terms(transitions[i]) for i in window])
        assert actual[step].tolist() == pytest.approx(estimator.combine_terms(terms), abs=1e-6)


def test_fit_learns_to_ignore_uninformative_transitions():
    rng = np.random.default_rng(0)
    contexts = rng.uniform(-1, 1, (100, 1)).repeat(20, axis=0)
    is_informative = (np.arange(2000) % 4 == 0)[:, None]
    readings = np.where(is_informative, contexts, rng.uniform(-1, 1, (2000, 1)))
    transitions = torch.tensor(np.hstack([readings, is_informative])).float()
    episodes, contexts = torch.arange(2000) // 20, torch.tensor(contexts).float()
    estimator = HistoryEstimator(2, 1, history=8, seed=0)
    estimator.fit(transitions, episodes, contexts, 200, rng)
    errors = estimator(transitions[None, :400], episodes[None, :400])[0] - contexts[:400]
    assert errors.abs().mean() < 0.1  # An unweighted mean has an error of about 0.4.
