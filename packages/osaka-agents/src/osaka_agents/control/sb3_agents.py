"""The Stable-Baselines3 agents, with their presets and search spaces."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from gymnasium import spaces
from pydantic import Field
from stable_baselines3 import PPO, SAC

from osaka_agents.common.hashing import compute_hash
from osaka_agents.common.presets import Presets
from osaka_agents.common.settings import SearchSpace
from osaka_agents.control.sb3_base import ALL_FAMILIES_SETTINGS, Sb3Agent, Sb3Settings

_SAC_ROLLOUT_OPTIONS = frozenset(
    {"action_noise", "gradient_steps", "n_steps", "replay_buffer_class", "replay_buffer_kwargs"}
    | {"train_freq", "use_sde"}
)
_LOCOMOTION_HYPERPARAMETERS = {
    "n_steps": 256,
    "batch_size": 512,
    "n_epochs": 8,
    "learning_rate": 0.001,
    "policy_kwargs": {"log_std_init": -0.7},
}
# The shipped policies match these rows.
PPO_PRESET_ROWS: list[dict[str, Any]] = [
    {
        "envs": 16,
        "pretrain_steps": 2_000_000,
        "decay_lr": True,
        "stratify": True,
        "shared_pretraining": True,
        "hyperparameters": _LOCOMOTION_HYPERPARAMETERS,
    },
    {
        "benchmark": "Pendulum-v0",
        "pretrain_steps": 400_000,
        "hyperparameters": {
            "n_steps": 128,
            "batch_size": 512,
            "learning_rate": 0.003,
            "gamma": 0.98,
            "gae_lambda": 0.9,
            "ent_coef": 0.005,
        },
    },
    {
        "benchmark": "CartPole-v0",
        "pretrain_steps": 200_000,
        "hyperparameters": {"n_steps": 128, "batch_size": 512, "learning_rate": 0.002},
    },
    {
        "benchmark": "HalfCheetah-v0",
        "all_families_factor": 2,
        "hyperparameters": _LOCOMOTION_HYPERPARAMETERS
        | {"gamma": 0.98, "gae_lambda": 0.92, "policy_kwargs": {"log_std_init": -1.0}},
    },
]


def extend_ppo_rows(settings_by_benchmark: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return `PPO_PRESET_ROWS` for the known family alone, with further settings by benchmark."""
    rows = {
        row.get("benchmark"): {k: v for k, v in row.items() if k not in ALL_FAMILIES_SETTINGS}
        for row in PPO_PRESET_ROWS
    }
    for name, settings in settings_by_benchmark.items():
        rows[name] = {"benchmark": name, **rows.get(name, {}), **settings}
    return list(rows.values())


@dataclass(frozen=True)
class PpoSettings(Sb3Settings):
    """The settings of `ppo`."""

    online_rollout: Annotated[int, Field(ge=8, multiple_of=4)] = 1024
    """Steps of the stream between updates. The minibatch size is a quarter of this."""


class Ppo(Sb3Agent):
    """Proximal policy optimisation, from Stable-Baselines3.

    The algorithm is that of Schulman et al. (2017). The constructor is that of `Sb3Agent`, with
    the settings of `PpoSettings`.
    """

    settings: PpoSettings
    settings_type = PpoSettings
    algorithm = PPO
    action_space_types = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete)
    pretraining_search_space: ClassVar[SearchSpace] = {
        **Sb3Agent.pretraining_search_space,
        "hyperparameters.gae_lambda": "uniform(0.8, 1)",
        "hyperparameters.clip_range": "uniform(0.1, 0.4)",
    }
    presets = Presets(default=PPO_PRESET_ROWS)

    def _get_online_hyperparameters(self) -> dict[str, Any]:
        step_count = self.settings.online_rollout
        return {"n_steps": step_count, "batch_size": step_count // 4}


class Sac(Sb3Agent):
    """Soft actor-critic, from Stable-Baselines3.

    The algorithm is that of Haarnoja et al. (2018). The constructor is that of `Sb3Agent`, with
    the settings of `Sb3Settings`.
    """

    algorithm = SAC
    action_space_types = (spaces.Box,)
    pretraining_search_space: ClassVar[SearchSpace] = {
        **Sb3Agent.pretraining_search_space,
        "hyperparameters.tau": "log(0.001, 0.05)",
    }
    presets = Presets(
        default=[
            {
                "normalise": False,
                "envs": 4,
                "pretrain_steps": 300_000,
                "hyperparameters": {"buffer_size": 300_000, "learning_starts": 1000},
            },
            {
                "benchmark": "Pendulum-v0",
                "envs": 1,
                "pretrain_steps": 20_000,
                "hyperparameters": {
                    "buffer_size": 100_000,
                    "learning_rate": 0.001,
                    "policy_kwargs": {"net_arch": [64, 64]},
                },
            },
        ],
    )

    @property
    def fingerprint(self) -> str | None:
        """The hash of a user's model, extended if the online mode uses rollout options.

        Release 0.1.0 ignored those options online. A new revision would invalidate all other
        stored runs too.
        """
        settings = self.settings
        options = _SAC_ROLLOUT_OPTIONS & settings.hyperparameters.keys()
        if settings.mode == "online" and (options or settings.normalise or settings.model):
            return compute_hash([super().fingerprint, "rollout options"])
        return super().fingerprint
