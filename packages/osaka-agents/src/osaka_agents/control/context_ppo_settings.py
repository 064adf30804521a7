"""The settings and presets of `context-ppo`."""

import dataclasses
from typing import Annotated

from pydantic import Field

from osaka_agents.common.presets import Presets
from osaka_agents.common.settings import CountOrZero, NonNegative, Positive
from osaka_agents.control.conditioned_agent import ConditionedSettings
from osaka_agents.control.sb3_agents import extend_ppo_rows


@dataclasses.dataclass(frozen=True)
class ContextPpoSettings(ConditionedSettings):
    """The settings of `context-ppo`."""

    velocity_indices: Annotated[tuple[CountOrZero, ...], Field(min_length=1)] | None = None
    """The observation's entries that are velocities. By default they are its second half, with the
    middle entry, as in Gymnasium's locomotion envs."""
    vertical_index: CountOrZero | None = None
    """The entry that is the body's vertical velocity, if any. The estimate then relies mostly on
    it, since contacts bias the others."""
    max_load: Annotated[float, Field(gt=1, le=100)] = 2.0
    """The largest ratio of gravity to actuator gain that pre-training emulates."""
    warm_start: bool = False
    """Whether the rescalable policy's training starts from the known family's policy."""
    known_policy_fraction: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Of the dynamics model's episodes without a load, the part that the known family's policy
    records. The model then fits that policy's gait too."""
    noise_var: Positive = 10.0
    """The factor on the dynamics model's noise variance. Its errors are correlated over time."""
    hazard: Annotated[float, Field(gt=0, lt=1)] = 0.002
    """The prior probability of a switch at each step."""
    strength: Annotated[float, Field(ge=0, le=2)] | None = None
    """A fixed exponent on the estimated gravity and gain. By default it is learned online."""
    known_tolerance: NonNegative = 0.15
    """The known family's policy acts while the log gravity and log gain are within this of 0."""
    known_gravity: Positive = 9.8
    """The mean gravity in pre-training. It only scales the diagnostic gravity_estimate."""


# The shipped weights match these rows.
PRESETS = Presets(
    default=extend_ppo_rows(
        {
            "Pendulum-v0": {"velocity_indices": (2,), "max_load": 1.7, "known_gravity": 9.5},
            "CartPole-v0": {"velocity_indices": (1, 3), "known_gravity": 10.0},
            "Hopper-v0": {"vertical_index": 6},
            "HalfCheetah-v0": {"vertical_index": 9, "warm_start": True},
            # Under its known policy's gait, the estimate is too imprecise to choose a policy.
            "Walker2d-v0": {
                "vertical_index": 9,
                "known_tolerance": 0.0,
                "known_policy_fraction": 0.0,
            },
        }
    )
)
