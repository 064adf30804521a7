"""The base class of agents that wrap a Stable-Baselines3 model."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from osaka_agents.common.hashing import compute_hash
from osaka_agents.common.settings import (
    Count,
    CountOrZero,
    Positive,
    SearchSpace,
    Settings,
    describe_unknown_name,
)
from osaka_agents.control import sb3_models, sb3_states
from osaka_agents.control.sb3_adapters import create_adapter
from osaka_agents.control.sb3_normalization import Normalizer
from osaka_agents.storage.checkpoints import NO_CHECKPOINT, Checkpoint
from osaka_env import MakeEnv
from osaka_env.utils.seeding import create_rng, draw_seed

_PRIVILEGE_BY_MODE = {"blind": "all families", "oracle": "context"}
_PRETRAINING_SETTINGS = ("pretrain_steps", "envs", "normalise", "hyperparameters", "decay_lr")
ALL_FAMILIES_SETTINGS = ("stratify", "all_families_factor")
_RESERVED_ARGUMENTS = ("policy", "env", "seed", "device")  # The agent sets these itself.


@dataclass(frozen=True)
class Sb3PretrainingSettings(Settings):
    """The settings of a policy's pre-training with Stable-Baselines3."""

    pretrain_steps: Count = 100_000
    """Total number of env steps in pre-training."""
    envs: Count = 1
    """Number of parallel envs in pre-training."""
    normalise: bool = True
    """Whether to normalise observations and rewards with their statistics in pre-training."""
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the Stable-Baselines3 class."""
    decay_lr: bool = False
    """Whether the learning rate decreases linearly, to 0 at the last update of pre-training."""
    pretrain_seed: CountOrZero = 0
    """The seed of pre-training."""
    shared_pretraining: bool = False
    """Whether all seeds share one pre-training. If not, the seed is added to pretrain_seed."""


@dataclass(frozen=True)
class AllFamiliesSettings(Sb3PretrainingSettings):
    """Adds the settings that apply only to a pre-training on all families."""

    stratify: bool = False
    """With all families, whether each parallel env keeps one. Otherwise the families in which the
    policy fails have short episodes, and so get few steps."""
    all_families_factor: Count = 1
    """With all families, the factor on pretrain_steps."""


@dataclass(frozen=True)
class Sb3Settings(AllFamiliesSettings):
    """The settings that all Stable-Baselines3 agents share."""

    mode: Literal["frozen", "online", "blind", "oracle"] = "frozen"
    """frozen keeps the pre-trained policy, and online continues training on the stream. blind is
    pre-trained on all families, and oracle also observes the context: both are privileged."""
    online_lr: Positive = 1e-4
    """The learning rate on the stream."""
    model: Any = None
    """A trained model that replaces pre-training, or a module:factory that returns one."""


class Sb3Agent:
    """Acts with a Stable-Baselines3 model, and in the mode `online` trains it on the stream.

    Args:
        observation_space: The env's observation space.
        action_space: The env's action space.
        seed: Seeds exploration, online updates and, unless it is shared, pre-training.
        device: The torch device. On-policy algorithms use the CPU unless `model` is given.
        **settings: The fields of `settings_type`.

    Attributes:
        privilege: `"all families"` in the mode `blind`, `"context"` in `oracle`, else `None`.

    Raises:
        TypeError: If the algorithm does not support a space, or `model` has another class.
        ValueError: If a setting is invalid, or `model` does not match the env.
    """

    settings_type: type[Sb3Settings] = Sb3Settings
    algorithm: Any
    action_space_types: tuple[type, ...]
    pretraining_search_space: ClassVar[SearchSpace] = {
        "hyperparameters.learning_rate": "log(0.00003, 0.003)",
        "hyperparameters.gamma": [0.9, 0.95, 0.98, 0.99, 0.995],
    }
    _model: Any = None
    _model_hash: str | None = None
    _normalizer: Normalizer | None = None
    _pending: tuple[np.ndarray, np.ndarray] | None = None  # The last observation and action.

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        seed: int = 0,
        device: str = "cpu",
        **settings: Any,
    ) -> None:
        self.settings = config = self.settings_type.from_mapping(settings)
        self._observation_space, self._action_space = observation_space, action_space
        self._check_arguments()
        # The small default networks of on-policy algorithms are faster on a CPU.
        prefers_cpu = issubclass(self.algorithm, OnPolicyAlgorithm) and config.model is None
        self.device = "cpu" if prefers_cpu else device
        self.privilege = _PRIVILEGE_BY_MODE.get(config.mode)
        self._rng = create_rng(seed, "agent")
        self._pretrain_seed = config.pretrain_seed + (0 if config.shared_pretraining else seed)
        if config.model is not None:
            self._use_trained_model(sb3_models.resolve_model(config.model, self.algorithm, device))

    @property
    def needs_pretraining(self) -> bool:
        """Whether the agent has no model yet."""
        return self._model is None

    @property
    def fingerprint(self) -> str | None:
        """The hash of the initial weights and normalisation of a user's model."""
        return self._model_hash

    @property
    def pretraining_settings(self) -> dict[str, Any]:
        """The settings that determine pre-training. They are equal for `frozen` and `online`."""
        mode = self.settings.mode if self.privilege else "frozen"
        names = _PRETRAINING_SETTINGS + ALL_FAMILIES_SETTINGS * bool(self.privilege)
        values = {name: getattr(self.settings, name) for name in names}
        return values | {"mode": mode, "pretrain_seed": self._pretrain_seed}

    @property
    def pretraining_steps(self) -> int:
        """The planned number of env steps in pre-training."""
        factor = self.settings.all_families_factor if self.privilege else 1
        return factor * self.settings.pretrain_steps

    @classmethod
    def search_space(cls, settings: Mapping[str, Any]) -> SearchSpace:
        """Return the default search space of `osaka tune`.

        Args:
            settings: The agent's resolved settings.

        Returns:
            The space of `online_lr` in the mode `online`, and otherwise that of pre-training.
        """
        if settings["mode"] == "online":
            return {"online_lr": "log(0.00001, 0.001)"}
        is_trained = settings["model"] is not None or "weights" in settings
        return {} if is_trained else cls.pretraining_search_space

    def pretrain(
        self,
        make_env: MakeEnv,
        checkpoint: Checkpoint = NO_CHECKPOINT,
        initialize: Callable[[Any], None] | None = None,
    ) -> None:
        """Train a new model.

        Args:
            make_env: Builds the pre-training envs.
            checkpoint: Saves the training state between rollouts, and resumes from it.
            initialize: Called with the model before training, to change its initial state.
        """
        settings, seed = self.settings, draw_seed(create_rng(self._pretrain_seed, "pre-training"))
        arguments: Any = self._get_hyperparameters() | {"device": self.device}
        env: Any = DummyVecEnv([lambda: make_env("pretrain")] * settings.envs)
        for index in range(settings.envs * settings.stratify):
            env.env_method("stratify_family", index, settings.envs, indices=index)
        if settings.normalise:
            env = VecNormalize(env, gamma=arguments.get("gamma", 0.99))
        trained = sb3_models.train_model(
            self.algorithm,
            env,
            self.pretraining_steps,
            seed,
            checkpoint,
            decay_lr=settings.decay_lr,
            initialize=initialize,
            **arguments,
        )
        self._normalizer = Normalizer.from_model(trained)
        self._build_model(trained.observation_space)
        sb3_states.set_weights(self._model, sb3_states.get_weights(trained))

    def act(self, obs: Any) -> Any:
        """Choose an action.

        Args:
            obs: An observation, with the context appended in the mode `oracle`.

        Returns:
            The policy's deterministic action, or an exploratory one in the mode `online`.

        Raises:
            RuntimeError: If the agent has no model yet.
            ValueError: If the shape of `obs` differs from that in training.
        """
        if self._model is None:
            raise RuntimeError("this agent is not pre-trained yet: use osaka_agents.evaluate")
        if self._normalizer and np.shape(obs) != self._model.observation_space.shape:
            raise ValueError(
                f"the model takes observations of shape {self._model.observation_space.shape}, got "
                f"{np.shape(obs)}: use osaka_env.ShowContext with mode='oracle', and only then"
            )
        obs = self._normalizer.normalize_obs(obs) if self._normalizer else obs
        if self.settings.mode != "online":
            return self._adapter.predict_action(obs)
        with sb3_models.seed_global_rngs(draw_seed(self._rng), self.device):
            action, buffer_action = self._adapter.sample_action(obs)
        self._pending = (np.array(obs), buffer_action)
        return action

    def observe(self, obs: Any, reward: float, terminated: bool, truncated: bool) -> None:
        """In the mode `online`, store the transition and run an update if one is due.

        Args:
            obs: The next observation.
            reward: The reward of the last action.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether the episode reached its time limit.
        """
        if self._pending is not None:
            pending, self._pending = self._pending, None
            if normalizer := self._normalizer:
                obs, reward = normalizer.normalize_obs(obs), normalizer.normalize_reward(reward)
            self._adapter.add_transition((*pending, reward, np.array(obs), terminated, truncated))
        if self._model is not None:
            self._adapter.finish_step(terminated or truncated)

    def state_dict(self) -> dict[str, Any]:
        """Export the state.

        Returns:
            The weights, optimisers, normalisation, online buffers and recurrent state, as tensors
            and JSON values.
        """
        space = self._model.observation_space
        state: dict[str, Any] = {
            "weights": sb3_states.get_weights(self._model),
            "scaling": self._normalizer and list(self._normalizer),
            "bounds": [space.low, space.high] if isinstance(space, spaces.Box) else None,
        }
        if (experience := self._adapter.get_experience()) is not None:
            state |= {"experience": experience, "rng": self._rng.bit_generator.state}
            state["noise"] = sb3_states.get_noise_state(self._model)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state.

        Args:
            state: A value that `state_dict` returned.
        """
        if self._model is None:
            low, high = state["bounds"]
            self._build_model(spaces.Box(low, high, dtype=low.dtype))
        self._normalizer = state["scaling"] and Normalizer(*state["scaling"])
        sb3_states.set_weights(self._model, state["weights"])
        self._adapter.set_experience(state.get("experience"))
        if "rng" in state:
            self._rng.bit_generator.state = state["rng"]
        if "noise" in state:
            sb3_states.set_noise_state(self._model, state["noise"])

    def _get_hyperparameters(self) -> dict[str, Any]:
        """Return new keyword arguments for the algorithm, which may modify them."""
        return copy.deepcopy(self.settings.hyperparameters)

    def _get_online_hyperparameters(self) -> dict[str, Any]:
        """Return the hyperparameters that replace those of pre-training on the stream."""
        return {}

    def _check_arguments(self) -> None:
        name, settings = self.algorithm.__name__, self.settings
        parameters = inspect.signature(self.algorithm).parameters
        accepted = [key for key in parameters if key not in _RESERVED_ARGUMENTS]
        for key in settings.hyperparameters.keys() - set(accepted):
            raise ValueError(describe_unknown_name(f"{name} hyperparameter", key, accepted))
        if not isinstance(self._action_space, self.action_space_types):
            expected = " or ".join(each.__name__ for each in self.action_space_types)
            raise TypeError(f"{name} needs a {expected} action space, got {self._action_space}")
        is_inference_only = settings.model is not None and settings.mode != "online"
        if not (isinstance(self._observation_space, spaces.Box) or is_inference_only):
            raise TypeError(
                "this agent learns on control envs only. For images, train a model with "
                "FewShotExtractor and pass it as model="
            )

    def _build_model(self, observation_space: spaces.Space[Any]) -> None:
        arguments = self._get_hyperparameters() | self._get_online_hyperparameters()
        env = sb3_models.PlaceholderEnv(observation_space, self._action_space)
        self._set_model(sb3_models.build_model(self.algorithm, env, arguments, self.device))

    def _use_trained_model(self, model: Any) -> None:
        if model.action_space != (expected := self._action_space):
            raise ValueError(f"model.action_space is {model.action_space}, expected {expected}")
        space, expected = model.observation_space, self._observation_space
        if space != expected and self.settings.mode != "oracle":
            raise ValueError(f"model.observation_space is {space}, expected {expected}")
        self._normalizer = Normalizer.from_model(model)
        self._model_hash = compute_hash([model.policy.state_dict(), self._normalizer])
        overrides = self._get_online_hyperparameters()
        self._set_model(sb3_models.copy_model(model, overrides, self.device))

    def _set_model(self, model: Any) -> None:
        self._model = model
        self._adapter = create_adapter(model, self.settings.online_lr, self._rng)
