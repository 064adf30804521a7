"""Transitions as a regression problem.

The input is the observation and the command, which is the action in the form of `ActionCodec`. The
target is the change of the observation, the reward and the termination flag.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeGuard

import numpy as np
from gymnasium import spaces

from osaka_env import Benchmark
from osaka_env.core.benchmark import Batch

EXTRA_TARGET_COUNT = 2  # The reward and the termination flag.

type Example = tuple[np.ndarray, np.ndarray]


def is_vector(space: spaces.Space[Any]) -> TypeGuard[spaces.Box]:
    """Return whether `space` is a one-dimensional `Box`."""
    return isinstance(space, spaces.Box) and len(space.shape) == 1


class ActionCodec:
    """Represents the actions of a `Box` or `Discrete` space as commands: vectors in [-1, 1]."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.is_discrete = isinstance(space, spaces.Discrete)
        is_box = is_vector(space) and space.is_bounded()
        if not (is_box or self.is_discrete):
            raise TypeError(f"planning needs Discrete actions or a bounded vector, got {space}")
        self._space: Any = space
        self.size = spaces.flatdim(space)

    def decode_command(self, command: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the env's action and the model's input. A discrete action is the argmax."""
        space = self._space
        if self.is_discrete:
            return int(space.start + command.argmax()), np.eye(self.size)[command.argmax()]
        action = space.low + (command + 1) / 2 * (space.high - space.low)
        return action.astype(space.dtype).clip(space.low, space.high), command


def encode_transition(
    obs: np.ndarray, command: np.ndarray, next_obs: np.ndarray, reward: float, terminated: bool
) -> Example:
    """Return the input and the target of a transition."""
    return np.concatenate([obs, command]), np.concatenate([next_obs - obs, [reward, terminated]])


def stack_examples(examples: Sequence[Example]) -> Batch:
    """Return encoded transitions as one batch."""
    return Batch(*map(np.array, zip(*examples, strict=True)))


class Standardizer(NamedTuple):
    """The mean and standard deviation of each input and target in pre-training.

    State dicts store the fields in this order.
    """

    x_mean: np.ndarray
    x_std: np.ndarray
    y_mean: np.ndarray
    y_std: np.ndarray

    @classmethod
    def fit(cls, episodes: Sequence[Batch]) -> Self:
        """Compute the statistics of `episodes`. Constant columns are not scaled."""
        x, y = (np.concatenate(parts) for parts in zip(*episodes, strict=True))
        x_std, y_std = (np.where(a.std(axis=0) > 1e-8, a.std(axis=0), 1) for a in (x, y))
        y_std[-1] = 1  # Termination is rare, so its standardised value would dominate the loss.
        return cls(x.mean(axis=0), x_std, y.mean(axis=0), y_std)

    def transform(self, batch: Batch) -> Batch:
        """Standardise the inputs and targets of `batch`."""
        return Batch((batch.x - self.x_mean) / self.x_std, (batch.y - self.y_mean) / self.y_std)


@dataclass(frozen=True)
class EpisodeFamily:
    """A family whose tasks are recorded episodes. Each episode has one context."""

    episodes: Sequence[Batch]
    batch_size: int

    def sample_task(self, rng: np.random.Generator) -> Batch:
        """Sample an episode."""
        return self.episodes[int(rng.integers(len(self.episodes)))]

    def sample_batch(self, task: Batch, rng: np.random.Generator) -> Batch:
        """Sample consecutive transitions, as they arrive on the stream."""
        start = rng.integers(max(1, len(task.x) - self.batch_size + 1))
        rows = np.arange(start, start + self.batch_size) % len(task.x)
        return Batch(task.x[rows], task.y[rows])

    def sample_query(self, task: Batch, rng: np.random.Generator) -> Batch:
        """Sample from the whole episode, since plans reach states far from the latest ones."""
        rows = rng.integers(len(task.x), size=self.batch_size)
        return Batch(task.x[rows], task.y[rows])


def build_transition_benchmark(
    episodes: Sequence[Batch], obs_size: int, command_size: int, batch_size: int
) -> Benchmark:
    """Return `episodes` as a benchmark, with every tenth one held out for validation."""
    x_space = spaces.Box(-np.inf, np.inf, (batch_size, obs_size + command_size))
    y_space = spaces.Box(-np.inf, np.inf, (batch_size, obs_size + EXTRA_TARGET_COUNT))
    training = EpisodeFamily([each for i, each in enumerate(episodes) if i % 10 != 1], batch_size)
    validation = EpisodeFamily(episodes[1::10] or episodes, batch_size)
    return Benchmark({"known": training}, x_space, y_space, validation=validation)
