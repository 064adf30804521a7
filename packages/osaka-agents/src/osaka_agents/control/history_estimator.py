"""RMA's adaptation module: a regression from an episode's recent transitions to the context."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from osaka_agents.control.transition_network import TransitionNetwork, minimize_loss

CHUNK_COUNT = 8  # In each update.
MAX_LOG_WEIGHT = 8.0


class HistoryEstimator(nn.Module):
    """Averages one estimate for each transition in a window, with learned weights.

    A learned prior has weight 1, and is the estimate at the start of an episode. A transition's
    terms are computed once, so a step costs one forward pass whatever the window's length.

    Args:
        transition_size: The size of an encoded transition.
        context_size: The number of context parameters.
        history: The length of the window.
        seed: The seed of the initial weights.
    """

    def __init__(self, transition_size: int, context_size: int, history: int, seed: int) -> None:
        super().__init__()
        self.network = TransitionNetwork(transition_size, 2 * context_size, seed)
        self.prior = nn.Parameter(torch.zeros(context_size))
        self._history = history

    def compute_terms(self, transition: np.ndarray) -> np.ndarray:
        """Return a transition's weighted estimate and its weight, as `(2, context_size)`."""
        estimate, log_weight = self.network.predict(transition).reshape(2, -1)
        weight = np.exp(np.minimum(log_weight, MAX_LOG_WEIGHT))
        return np.array([weight * estimate, weight])

    def combine_terms(self, terms: np.ndarray) -> np.ndarray:
        """Return the estimate from `(history, 2, context_size)` terms, of which unused are 0."""
        total, weight = terms.sum(axis=0)
        estimate: np.ndarray = (total + self.prior.detach().numpy()) / (weight + 1)
        return estimate

    def forward(self, transitions: Tensor, episodes: Tensor) -> Tensor:
        """Estimate the context after each of some consecutive transitions.

        Args:
            transitions: `(chunks, length, transition_size)`.
            episodes: The `(chunks, length)` episode indices. A window stays within an episode.

        Returns:
            `(chunks, length, context_size)`.
        """
        estimate, log_weight = self.network(transitions).chunk(2, dim=2)
        weight = log_weight.clamp(max=MAX_LOG_WEIGHT).exp()
        window = (episodes[:, :, None] == episodes[:, None]).float().tril().triu(1 - self._history)
        estimates: Tensor = (window @ (weight * estimate) + self.prior) / (window @ weight + 1)
        return estimates

    def fit(
        self,
        transitions: Tensor,
        episodes: Tensor,
        contexts: Tensor,
        update_count: int,
        rng: np.random.Generator,
    ) -> None:
        """Minimise the squared error on chunks of a rollout, whose tensors have a row per step."""
        length = min(self._history + self._history // 4, len(transitions))
        last_start = len(transitions) - length
        episode_starts = np.unique(episodes.numpy(), return_index=True)[1].clip(max=last_start)

        def compute_loss() -> Tensor:
            starts = rng.integers(last_start + 1, size=(CHUNK_COUNT, 1))
            # An episode's first steps are rare, but an error there often causes a fall.
            starts[::2, 0] = rng.choice(episode_starts, CHUNK_COUNT // 2)
            rows = torch.from_numpy(starts + np.arange(length))
            loss = functional.mse_loss(self(transitions[rows], episodes[rows]), contexts[rows])
            return loss + functional.mse_loss(self.prior, contexts[rows].mean(dim=(0, 1)))

        minimize_loss(self, compute_loss, update_count)
