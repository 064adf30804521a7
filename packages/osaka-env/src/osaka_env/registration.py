"""Gymnasium ids of the built-in envs, and registration of users' benchmarks."""

from functools import partial
from typing import Any

import gymnasium as gym

from osaka_env.core.benchmark import Benchmark
from osaka_env.core.env import StreamEnv
from osaka_env.core.vector import create_vector_env

# id: (module in `osaka_env.envs`, env class or factory, native vector env factory or None).
# These are names because modules load on first use, and `EnvSpec.to_json` rejects callables.
BUILT_IN = {
    "OSAKA-Synbols-v0": ("images.synbols", "SynbolsEnv", "make_vector_env"),
    "OSAKA-Omniglot-v0": ("images.omniglot", "OmniglotEnv", "make_vector_env"),
    "OSAKA-CIFAR100-v0": ("images.cifar100", "CIFAR100Env", "make_vector_env"),
    "OSAKA-TieredImageNet-v0": ("images.tiered_imagenet", "TieredImageNetEnv", "make_vector_env"),
    "OSAKA-ImageFolder-v0": ("images.image_folder", "ImageFolderEnv", "make_vector_env"),
    "OSAKA-Sinusoid-v0": ("synthetic.sinusoid", "SinusoidEnv", "make_vector_env"),
    "OSAKA-Moons-v0": ("synthetic.moons", "MoonsEnv", "make_vector_env"),
    "OSAKA-DriftingLogistic-v0": ("synthetic.logistic", "DriftingLogisticEnv", "make_vector_env"),
    "OSAKA-HeavyTails-v0": ("synthetic.quadratics", "HeavyTailsEnv", "make_heavy_tails_vector_env"),
    "OSAKA-Segments-v0": ("synthetic.quadratics", "SegmentsEnv", "make_segments_vector_env"),
    "OSAKA-Bandit-v0": ("synthetic.bandit", "BanditEnv", None),
    "OSAKA-Table-v0": ("tabular.table", "make_table", None),
    "OSAKA-Pendulum-v0": ("control.tasks", "make_pendulum", None),
    "OSAKA-CartPole-v0": ("control.tasks", "make_cart_pole", None),
    "OSAKA-CartPole-v1": ("control.tasks", "make_reversible_cart_pole", None),
    "OSAKA-Hopper-v0": ("control.tasks", "make_hopper", None),
    "OSAKA-HalfCheetah-v0": ("control.tasks", "make_half_cheetah", None),
    "OSAKA-Walker2d-v0": ("control.tasks", "make_walker2d", None),
}

# The envs make these checks themselves, and Gymnasium's wrappers would hide `state_dict`.
_register_spec = partial(gym.register, order_enforce=False, disable_env_checker=True)


def register(env_id: str, benchmark: Benchmark) -> None:
    """Make a benchmark available to `gym.make`, `gym.make_vec` and `osaka run`.

    Args:
        env_id: The Gymnasium id, such as `"Mine-v0"`. It accepts the arguments of `StreamEnv`.
        benchmark: The data. All envs of this id share it, without a copy.

    Raises:
        TypeError: If `benchmark` is not a `Benchmark`.
    """
    if not isinstance(benchmark, Benchmark):
        raise TypeError(f"expected a Benchmark, got {benchmark!r}")

    # A closure, because Gymnasium deep-copies specs and `deepcopy` does not copy functions.
    def make_env(**stream_args: Any) -> StreamEnv:
        return StreamEnv(benchmark, **stream_args)

    make_env.metadata = StreamEnv.metadata  # type: ignore[attr-defined]
    _register_spec(env_id, make_env, vector_entry_point=partial(create_vector_env, make_env))


def register_built_in() -> None:
    """Register every id of `BUILT_IN`."""
    for env_id, (module, name, vector_name) in BUILT_IN.items():
        prefix = f"osaka_env.envs.{module}:"
        vector_entry_point = vector_name and prefix + vector_name
        _register_spec(env_id, prefix + name, vector_entry_point=vector_entry_point)
