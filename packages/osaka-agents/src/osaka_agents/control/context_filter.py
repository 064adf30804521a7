"""BONE's run-length posterior over the gravity and the actuator gain."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from osaka_agents.bone.components.auxiliaries import RunLength
from osaka_agents.bone.components.likelihoods import Gaussian
from osaka_agents.bone.components.models import Linear
from osaka_agents.bone.components.priors import PriorReset
from osaka_agents.bone.components.weightings import ScaleMixture
from osaka_agents.bone.composition import Bone
from osaka_agents.bone.learner import Learner

HYPOTHESIS_COUNT = 3
NOISE_SCALES = (1.0, 30.0)  # So that one impact with a large error is not taken for a switch.


class ContextFilter:
    """A Bayesian regression on `(gravity, gain)`, which restarts from `(1, 1)` at a switch.

    Args:
        noise_var: The variance of a target.
        hazard: The prior probability of a switch at each step.

    Attributes:
        estimate: The posterior mean of the gravity and the gain, over all run lengths.
    """

    def __init__(self, noise_var: float, hazard: float) -> None:
        model, run_length = Linear(2, intercept=False), RunLength(hazard, HYPOTHESIS_COUNT)
        parts = (model, Gaussian(noise_var), run_length, PriorReset())
        self._bone = Bone(*parts, weighting=ScaleMixture(NOISE_SCALES), prior_mean=1.0)
        self.estimate = [1.0, 1.0]
        self.restart()

    def restart(self) -> None:
        """Discard the posterior. `estimate` keeps its value until the next transition."""
        self._learner = Learner(self._bone)

    def add_transition(self, x: np.ndarray, y: np.ndarray) -> None:
        """Update the posterior with `(rows, 2)` inputs and `(rows,)` targets."""
        self._learner.update(x, y)
        bank = self._learner.bank
        self.estimate = (np.exp(bank.log_weight) @ bank.belief.mean[:, 0]).tolist()

    def compute_switch_probability(self) -> float:
        """Return the probability that the last transition was the first of a context."""
        return float(self._learner.change_probability())

    def state_dict(self) -> dict[str, Any]:
        """Return the posterior and the estimate."""
        return {"learner": self._learner.state_dict(), "estimate": list(self.estimate)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a value that `state_dict` returned."""
        self._learner.load_state_dict(state["learner"])
        self.estimate = list(state["estimate"])
