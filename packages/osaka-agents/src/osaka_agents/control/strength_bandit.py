"""Learns from episode returns how strongly to apply the scaling law at each gravity."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from osaka_agents.bone.components.likelihoods import Gaussian
from osaka_agents.bone.components.models import Linear
from osaka_agents.bone.composition import Bone
from osaka_agents.bone.learner import Learner

STRENGTHS = np.array([1.0, 0.75, 0.5, 0.25, 0.0])  # Ties go to the first.
LOG_GRAVITIES = np.linspace(-2.4, 1.2, 37)
MIN_NOISE_VAR = 0.06
PRIOR_VAR = 0.1
PRIOR_PENALTY = 0.5  # The expected loss for each unit of log gravity that is not compensated.
OPTIMISM = 0.5  # In posterior standard deviations.
_GRAVITY_CENTERS, _GRAVITY_WIDTH = np.linspace(-2.4, 1.2, 7), 0.5
_STRENGTH_CENTERS, _STRENGTH_WIDTH = np.linspace(0, 1, 3), 0.3


class StrengthBandit:
    """An upper-confidence-bound bandit, on a Bayesian regression of the return.

    The features are radial basis functions of the log gravity and the strength, so a context that
    returns, or a similar one, starts from what was learned.

    Args:
        return_mean: The mean return in the known family.
        return_std: The standard deviation of that return.
    """

    def __init__(self, return_mean: float, return_std: float) -> None:
        self._offset, self._scale = return_mean, max(abs(return_mean), return_std) or 1.0
        self._noise_var = MIN_NOISE_VAR + (return_std / self._scale) ** 2
        model = Linear(len(_GRAVITY_CENTERS) * (len(_STRENGTH_CENTERS) + 1), intercept=False)
        self._learner = Learner(Bone(model, Gaussian(self._noise_var), prior_cov=PRIOR_VAR))
        grid = np.meshgrid(LOG_GRAVITIES, STRENGTHS, indexing="ij")
        self._candidates = _compute_features(*(axis.ravel() for axis in grid))
        self._update_choices()

    def get_strength(self, log_gravity: float) -> float:
        """Return the strength with the highest upper bound, at the nearest of `LOG_GRAVITIES`."""
        return self._choices[np.abs(LOG_GRAVITIES - log_gravity).argmin()]

    def add_episode(self, log_gravity: float, strength: float, episode_return: float) -> None:
        """Learn from an episode, given its mean log gravity and strength."""
        features, prior = _compute_features(np.array([log_gravity]), np.array([strength]))
        self._learner.update(features, (episode_return - self._offset) / self._scale - prior)
        self._update_choices()

    def state_dict(self) -> dict[str, Any]:
        """Return the posterior."""
        return self._learner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a value that `state_dict` returned."""
        self._learner.load_state_dict(state)
        self._update_choices()

    def _update_choices(self) -> None:
        features, prior = self._candidates
        mean, var = (part[:, 0] for part in self._learner.predict(features))
        bounds = prior + mean + OPTIMISM * np.sqrt((var - self._noise_var).clip(min=0))
        best = bounds.reshape(-1, len(STRENGTHS)).round(9).argmax(axis=1)
        self._choices: list[float] = STRENGTHS[best].tolist()


def _compute_features(log_gravity: np.ndarray, strength: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return `(examples, features)` rows of length 1, and each example's prior mean."""
    log_gravity = log_gravity.clip(LOG_GRAVITIES[0], LOG_GRAVITIES[-1])
    first = ((log_gravity[:, None] - _GRAVITY_CENTERS) / _GRAVITY_WIDTH) ** 2
    second = ((strength[:, None] - _STRENGTH_CENTERS) / _STRENGTH_WIDTH) ** 2
    # All strengths share a constant term, so a gravity's own difficulty favours none.
    second = np.pad(second, [(0, 0), (0, 1)])
    features = np.exp(-(first[:, :, None] + second[:, None]) / 2).reshape(len(strength), -1)
    prior = -PRIOR_PENALTY * (1 - strength) * np.abs(log_gravity)
    return features / np.linalg.norm(features, axis=1, keepdims=True), prior
