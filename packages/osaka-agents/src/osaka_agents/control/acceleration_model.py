"""A rigid-body dynamics model, which is linear in the gravity and the actuator gain."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from osaka_agents.control.transition_network import TransitionNetwork, compute_scale, minimize_loss

MAX_VELOCITIES = 40  # The number of weights is cubic in it.
BATCH_SIZE = 256
MIN_STD, MAX_LOG_STD = 0.02, 5.0  # In units of each velocity change's standard deviation.
# In standard deviations. It hides how far a soft contact is compressed, which depends on gravity.
POSITION_NOISE = 0.15
PRODUCT_SCALE = 0.25  # Products of velocities have heavy tails, and are many.
DEGREES_OF_FREEDOM = 4  # Of the Student's t likelihood, since impacts give rare, large errors.


class AccelerationModel(nn.Module):
    """Predicts the change of the velocities as `gravity * g(q) + gain * B(q) a + v' C(q) v`.

    `q` is the positions, `v` the velocities and `a` the action. `gravity` and `gain` are 1 in
    training, where this form alone separates the terms. A second network predicts the error's
    scale, so states in which the form is wrong have little weight.

    Args:
        is_velocity: A mask of the observation's entries that are velocities.
        force_size: The size of `a`.
        seed: The seed of the initial weights.
    """

    change_scale: Tensor
    velocity_scale: Tensor

    def __init__(self, is_velocity: np.ndarray, force_size: int, seed: int = 0) -> None:
        super().__init__()
        self._velocities, self._positions = (
            np.flatnonzero(is_velocity),
            np.flatnonzero(~is_velocity),
        )
        count = len(self._velocities)
        self._pairs, self._force_size = np.triu_indices(count), force_size
        term_count = 1 + force_size + len(self._pairs[0])
        self.coefficients = TransitionNetwork(len(self._positions), term_count * count, seed)
        self.log_std = TransitionNetwork(len(is_velocity), count, seed + 1)
        for parameter in self.coefficients.layers[-1].parameters():
            parameter.data *= 0.1  # Each output sums many terms.
        self.register_buffer("change_scale", torch.ones(count))
        self.register_buffer("velocity_scale", torch.ones(count))

    def compute_regression(
        self, obs: np.ndarray, force: np.ndarray, next_obs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Express a transition as a linear regression on `(gravity, gain)`, with unit noise.

        Returns:
            The `(velocities, 2)` inputs and the `(velocities,)` targets.
        """
        obs, change = self._encode_transition(obs, next_obs)
        coefficients = self.coefficients.predict(obs[self._positions])
        velocity = obs[self._velocities] / self.velocity_scale.numpy()
        *columns, inertia = self._compute_terms(coefficients, force, velocity)
        std = MIN_STD + np.exp(np.minimum(self.log_std.predict(obs), MAX_LOG_STD))
        return (np.array(columns) / std).T, (change / self.change_scale.numpy() - inertia) / std

    def fit(
        self,
        obs: Tensor,
        force: Tensor,
        next_obs: Tensor,
        update_count: int,
        rng: np.random.Generator,
    ) -> None:
        """Maximise the likelihood of transitions. Each tensor has a row per transition."""
        obs, change = self._encode_transition(obs, next_obs)
        velocity = obs[:, self._velocities]
        self.velocity_scale = compute_scale(torch.cat([velocity, -velocity]))
        self.change_scale = compute_scale(change)
        velocity, change = velocity / self.velocity_scale, change / self.change_scale
        self.coefficients.fit_statistics(obs[:, self._positions])
        self.log_std.fit_statistics(obs)
        noise_scale = POSITION_NOISE * self.log_std.std
        noise_scale[self._velocities.tolist()] = 0

        def compute_loss() -> Tensor:
            rows = torch.from_numpy(rng.integers(len(obs), size=BATCH_SIZE))
            noise = rng.standard_normal((BATCH_SIZE, obs.shape[1]), np.float32)
            noisy = obs[rows] + noise_scale * torch.from_numpy(noise)
            coefficients = self.coefficients(noisy[:, self._positions])
            prediction = sum(self._compute_terms(coefficients, force[rows], velocity[rows]))
            std = MIN_STD + self.log_std(noisy).clamp(max=MAX_LOG_STD).exp()
            squares = ((change[rows] - prediction) / std).square() / DEGREES_OF_FREEDOM
            loss: Tensor = (std.log() + (DEGREES_OF_FREEDOM + 1) / 2 * squares.log1p()).mean()
            return loss

        minimize_loss(self, compute_loss, update_count)

    def _encode_transition(self, obs: Any, next_obs: Any) -> tuple[Any, Any]:
        """Return the midpoint, which predicts a fast system best, and the velocities' change."""
        return (obs + next_obs) / 2, (next_obs - obs)[..., self._velocities]

    def _compute_terms(self, coefficients: Any, force: Any, velocity: Any) -> tuple[Any, Any, Any]:
        """Return `g`, `B a` and `v' C v`, for arrays or tensors with any leading axes."""
        rows = coefficients.reshape(*velocity.shape[:-1], -1, velocity.shape[-1])
        products = PRODUCT_SCALE * velocity[..., self._pairs[0]] * velocity[..., self._pairs[1]]
        end = 1 + self._force_size
        actuation = (force[..., None] * rows[..., 1:end, :]).sum(-2)
        return rows[..., 0, :], actuation, (products[..., None] * rows[..., end:, :]).sum(-2)
