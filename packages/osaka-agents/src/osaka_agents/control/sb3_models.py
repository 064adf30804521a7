"""Building, copying and training Stable-Baselines3 models without global side effects."""

import contextlib
import io
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule

from osaka_agents.backend.devices import seed_torch_generators
from osaka_agents.common.imports import import_object
from osaka_agents.control.sb3_normalization import has_lost_normalization
from osaka_agents.control.sb3_states import CheckpointCallback
from osaka_agents.storage.checkpoints import Checkpoint


class PlaceholderEnv(gym.Env[Any, Any]):
    """Provides the spaces that a model's constructor requires. It is never stepped."""

    def __init__(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space


@contextlib.contextmanager
def seed_global_rngs(seed: int, device: Any) -> Iterator[None]:
    """Seed the global generators, which Stable-Baselines3 uses, and restore them on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with seed_torch_generators(seed, torch.device(device)):
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def build_model(algorithm: Any, env: Any, arguments: Mapping[str, Any], device: Any) -> Any:
    """Return an untrained model, whose weights the caller replaces."""
    with seed_global_rngs(0, device):
        model = algorithm(_get_policy_name(algorithm), env, device=device, **arguments)
    return _disable_logging(model)


def resolve_model(source: Any, algorithm: Any, device: Any) -> Any:
    """Return the model that the setting `model` specifies: an instance or a `module:factory`.

    Raises:
        TypeError: If it is not an instance of `algorithm`.
        ValueError: If `source` is a file name, or the model has lost its `VecNormalize`.
    """
    if isinstance(source, str) and (":" not in source or source.endswith(".zip")):
        raise ValueError(
            f"loading model={source!r} could run code in it. If you trust the file, load it "
            "yourself, as in PPO.load(path), and pass that model or a module:factory for it"
        )
    with seed_global_rngs(0, device):  # Building or loading a seeded model reseeds the generators.
        model = import_object(source)() if isinstance(source, str) else source
    if not isinstance(model, algorithm):
        raise TypeError(f"model must be a Stable-Baselines3 {algorithm.__name__}, got {model!r}")
    if has_lost_normalization(model):
        name = type(model).__name__
        raise ValueError(
            f"model was trained under VecNormalize, which {name}.load does not restore: "
            f"use {name}.load(path, env=VecNormalize.load(statistics_path, venv))"
        )
    return model


def copy_model(model: Any, overrides: Mapping[str, Any], device: Any) -> Any:
    """Return a copy of `model` for a single env, with the hyperparameters in `overrides`."""
    model.save(archive := io.BytesIO())
    archive.seek(0)
    env = PlaceholderEnv(model.observation_space, model.action_space)
    with seed_global_rngs(0, device):
        # With a seed, loading would reseed the generators of all CUDA devices.
        copied = type(model).load(archive, env, device=device, seed=None, **overrides)
    copied.action_noise = getattr(copied.action_noise, "base_noise", copied.action_noise)
    return _disable_logging(copied)


def train_model(
    algorithm: Any,
    env: Any,
    step_count: int,
    seed: int,
    checkpoint: Checkpoint,
    *,
    decay_lr: bool,
    initialize: Callable[[Any], None] | None,
    **arguments: Any,
) -> Any:
    """Train a new model on `env`. `arguments` are for its constructor, and include `device`."""
    # The constructor's `seed` would also reseed all CUDA devices and change cuDNN's global flags.
    with seed_global_rngs(seed := seed % 2**31, arguments["device"]):
        model = _disable_logging(algorithm(_get_policy_name(algorithm), env, **arguments))
        if initialize:
            initialize(model)
        if decay_lr:
            model.lr_schedule = LinearSchedule(model.lr_schedule(1.0), 0.0, end_fraction=1.0)
        model.action_space.seed(seed)
        env.seed(seed)
        # ARS samples its perturbations before the callback, so it could not resume exactly.
        is_resumable = isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm)
        return model.learn(step_count, CheckpointCallback(checkpoint) if is_resumable else None)


def is_recurrent(algorithm: Any) -> bool:
    """Return whether the policies of the class `algorithm` have an LSTM."""
    return "MlpLstmPolicy" in algorithm.policy_aliases


def _get_policy_name(algorithm: Any) -> str:
    return "MlpLstmPolicy" if is_recurrent(algorithm) else "MlpPolicy"


def _disable_logging(model: Any) -> Any:
    model.set_logger(Logger(None, []))  # The default logger creates a directory.
    return model
