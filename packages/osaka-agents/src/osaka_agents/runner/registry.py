"""The built-in agents, and the lookup of any agent's class by name."""

import pkgutil
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from osaka_agents.common.imports import import_object
from osaka_agents.common.settings import describe_unknown_name

ENTRY_POINT_GROUP = "osaka.agents"


@dataclass
class Entry:
    """A built-in agent's line in the registry.

    Attributes:
        path: Its `module:Class`, relative to `osaka_agents`.
        revision: Represents its code in a run's identity. Increment it when equal settings, weights
            and seed give a different result, beyond rounding, and run `tests/pinned_scores.py`. A
            changed preset or default needs no increment, because settings are hashed by value.
        pretraining_owner: The agent whose pre-training is the same, and whose weights it shares.
        donor: An agent with the same network, whose shipped weights its default preset starts from.
        uses_seed: Whether it draws random numbers even without a neural network.
    """

    path: str
    revision: int = 1
    pretraining_owner: str | None = None
    donor: str | None = None
    uses_seed: bool = True


def _create_bone_entry(class_name: str, revision: int) -> Entry:
    return Entry(f"bone.agents:{class_name}", revision, "c-maml", uses_seed=False)


BUILT_IN = {
    "tide": Entry("tide.agent:Tide", revision=2),
    "c-maml": Entry("meta_learning.continual_maml:ContinualMaml"),
    "sparse-c-maml": Entry(
        "meta_learning.sparse_continual_maml:SparseContinualMaml", donor="c-maml"
    ),
    "maml": Entry("meta_learning.maml_agents:MamlAgent", pretraining_owner="c-maml"),
    "anil": Entry("meta_learning.maml_agents:Anil", donor="c-maml"),
    "online-adam": Entry("baselines.online_adam:OnlineAdam"),
    "fine-tuning": Entry("baselines.fine_tuning:FineTuning", donor="c-maml"),
    "bgd": Entry("baselines.bgd_agents:BgdAgent"),
    "meta-bgd": Entry("baselines.bgd_agents:MetaBgd"),
    "meta-cog": Entry("baselines.bgd_agents:MetaCog"),
    "protonet": Entry("meta_learning.protonet:ProtoNet", donor="c-maml"),
    "moca": Entry("meta_learning.moca:Moca"),
    "replay": Entry("baselines.replay:Replay", pretraining_owner="c-maml"),
    "la-maml": Entry("meta_learning.la_maml:LaMaml", pretraining_owner="c-maml"),
    "slda": Entry("baselines.slda:Slda", pretraining_owner="c-maml"),
    "ranpac": Entry("baselines.ranpac:RanPac", pretraining_owner="c-maml"),
    "bone-auto": _create_bone_entry("BoneAuto", revision=1),
    "c-static": _create_bone_entry("CStatic", revision=2),
    "c-aci": _create_bone_entry("CAci", revision=2),
    "c-ou": _create_bone_entry("COu", revision=2),
    "cpp-ou": _create_bone_entry("CppOu", revision=2),
    "rl-pr": _create_bone_entry("RlPr", revision=2),
    "rl-mmpr": _create_bone_entry("RlMmpr", revision=2),
    "rlcc-pr": _create_bone_entry("RlccPr", revision=2),
    "rl-oupr": _create_bone_entry("RlOupr", revision=2),
    "wolf-rl-pr": _create_bone_entry("WolfRlPr", revision=2),
    "cpl-sub": _create_bone_entry("CplSub", revision=2),
    "experts": _create_bone_entry("ExpertsMethod", revision=2),
    "ppo": Entry("control.sb3_agents:Ppo", revision=2),
    "sac": Entry("control.sb3_agents:Sac"),
    "sb3": Entry("control.sb3_generic:GenericSb3"),
    "rma": Entry("control.rma:Rma"),
    "context-ppo": Entry("control.context_ppo:ContextPpo"),
    "c-maml-rl": Entry("control.continual_maml_rl:ContinualMamlRl"),
    "nearest-neighbour": Entry("baselines.nearest_neighbour:NearestNeighbour", uses_seed=False),
    "persistence": Entry("baselines.persistence:Persistence", uses_seed=False),
    "random": Entry("baselines.random_agent:RandomAgent"),
}
BONE_METHODS = {k: v.path.partition(":")[2] for k, v in BUILT_IN.items() if "bone." in v.path}


def list_plugin_agents() -> dict[str, str]:
    """Return the `module:Class` of each name that installed packages add."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    return {entry.name: entry.value for entry in entries if entry.name not in BUILT_IN}


def load_agent_class(name: str | type) -> Any:
    """Import the class of a registered name or a `module:Class`. A class is returned as it is."""
    if not isinstance(name, str):
        return name
    if name in BUILT_IN:
        return pkgutil.resolve_name(f"osaka_agents.{BUILT_IN[name].path}")
    if ":" not in name and name not in (plugins := list_plugin_agents()):
        message = describe_unknown_name("agent", name, [*BUILT_IN, *plugins])
        raise ValueError(f"{message} Specify a custom agent as module:Class.")
    return import_object(name if ":" in name else plugins[name])


def get_agent_name(agent: str | type) -> str:
    """Return the name that `load_agent_class` takes."""
    return agent if isinstance(agent, str) else f"{agent.__module__}:{agent.__qualname__}"


def is_same_agent(first: str, second: str) -> bool:
    """Compare agent names without their modules, which change on a rename or in a script."""
    return first.rpartition(":")[2] == second.rpartition(":")[2]


def get_pretraining_owner(name: str) -> str:
    """Return the agent name under which the pre-training of the agent `name` is stored."""
    return (BUILT_IN[name].pretraining_owner if name in BUILT_IN else None) or name
