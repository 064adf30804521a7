"""Starting PPO from a trained policy whose observations lack the last entries."""

from collections.abc import Mapping
from typing import Any

from torch.nn import functional

from osaka_agents.control.sb3_normalization import Normalizer

STATISTICS_COUNT = 1e6  # The weight of the copied normalisation, in steps.


def copy_policy(source: Mapping[str, Any], model: Any) -> None:
    """Make the new `model` act as `source` does, whatever its further inputs are.

    `model` keeps its initial exploration noise, since a trained policy has little left.

    Args:
        source: The `state_dict` of a `Ppo` agent with the same hyperparameters.
        model: An untrained model, whose env is set.
    """
    parameters = model.policy.state_dict()
    for name, value in source["weights"]["parameters"]["policy"].items():
        if name != "log_std":
            parameters[name] = functional.pad(
                value, (0, parameters[name].shape[-1] - value.shape[-1])
            )
    model.policy.load_state_dict(parameters)
    if env := model.get_vec_normalize_env():
        normalizer = Normalizer(*source["scaling"])
        size = len(normalizer.obs_mean)
        env.obs_rms.mean[:size], env.obs_rms.var[:size] = normalizer.obs_mean, normalizer.obs_std**2
        env.ret_rms.var = env.ret_rms.var / normalizer.reward_scale**2
        env.obs_rms.count = env.ret_rms.count = STATISTICS_COUNT
