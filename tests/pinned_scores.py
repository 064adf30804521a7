"""Short runs of each built-in agent. `python tests/pinned_scores.py` pins those of new revisions.

It never replaces the scores of a revision that is already pinned.
"""

import dataclasses
import json
import os
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import osaka_agents
import osaka_env
from control_helpers import SMALL_SETTINGS
from helpers import SHORT_PRETRAINING
from osaka_agents.runner.identity.built_ins import RELEASED_AGENTS
from osaka_agents.runner.registry import BONE_METHODS, BUILT_IN, load_agent_class

PINS_PATH = Path(__file__).parent / "agents/runner/identity" / "pinned_scores.json"
STEP_COUNT, BLOCK_COUNT = 40, 4
SMALL_NETWORK = SHORT_PRETRAINING | {"width": 4, "dtype": "float64"}
PPO = {"pretrain_steps": 32, "hyperparameters": {"n_steps": 16, "batch_size": 8, "n_epochs": 2}}
SAC = {"pretrain_steps": 16, "hyperparameters": {"learning_starts": 12, "batch_size": 4}}
PLANNER = SMALL_NETWORK | {"random_steps": 300, "candidates": 4, "horizon": 3, "planned_steps": 0}

# By case: the agent, the env and settings. Each agent gets those of the settings that it has.
CASES = {name: (name, "Sinusoid", SMALL_NETWORK) for name in BUILT_IN} | {
    # BONE's default network for Sinusoid amplifies rounding errors, so its methods are linear here.
    **{name: (name, "HeavyTails", {}) for name in BONE_METHODS},
    "c-aci with a network": ("c-aci", "HeavyTails", {"hidden": [3], "degree": 1}),
    "tide": ("tide", "images", SMALL_NETWORK),
    **{name: (name, "images", SMALL_NETWORK) for name in ("protonet", "slda")},
    "moca on images": ("moca", "images", SMALL_NETWORK),
    "ranpac": ("ranpac", "Sinusoid", SMALL_NETWORK | {"projection_size": 20}),
    "c-maml on images": ("c-maml", "images", SMALL_NETWORK),
    "sparse-c-maml with relu": ("sparse-c-maml", "Sinusoid", SMALL_NETWORK | {"gate": "relu"}),
    "rl-pr on images": ("rl-pr", "images", {"network": SMALL_NETWORK}),
    "rl-pr on labels": ("rl-pr", "DriftingLogistic", {}),
    "rl-pr standardised": ("rl-pr", "HeavyTails", {"standardise": True}),
    "rl-mmpr": ("rl-mmpr", "Segments", {"hazard": 0.5}),
    "bone-auto": ("bone-auto", "HeavyTails", {}),
    "persistence": ("persistence", "HeavyTails", {}),
    "ppo": ("ppo", "Pendulum", PPO),
    "ppo online": ("ppo", "Pendulum", PPO | {"mode": "online", "online_rollout": 8}),
    "sac": ("sac", "Pendulum", SAC),
    "sac online": ("sac", "Pendulum", SAC | {"mode": "online"}),
    "sb3": ("sb3", "Pendulum", SAC | {"algorithm": "td3", "mode": "online"}),
    **{name: (name, "Pendulum", SMALL_SETTINGS[name]) for name in ("rma", "context-ppo")},
    "c-maml-rl": ("c-maml-rl", "Pendulum", PLANNER),
}


def read_pins():
    return json.loads(PINS_PATH.read_bytes()) if PINS_PATH.exists() else {}


def get_defaults(name):
    """Return an agent's default settings as JSON values."""
    return json.loads(json.dumps(dataclasses.asdict(load_agent_class(name).settings_type())))


def make_env(name):
    if name == "images":  # Integer noise has the same bytes on every processor.
        images = np.random.default_rng(0).integers(256, size=(72, 3, 16, 16), dtype=np.uint8)
        benchmark = osaka_env.from_arrays({"noise": (images, np.arange(72) % 9)}, ways=3, shots=2)
        env = osaka_env.StreamEnv(benchmark, alpha=0.8)
    else:
        env = gym.make(f"OSAKA-{name}-v0", **{"alpha": 0.8} if name == "Sinusoid" else {})
    has_labels = name in ("images", "DriftingLogistic")  # Log loss is continuous, unlike accuracy.
    return osaka_env.ProbabilityActions(env) if has_labels else env


def run_case(case, settings):
    """Return the mean score of each block of steps, and the agent's complete settings."""
    name, env_name, _ = CASES[case]
    env = make_env(env_name)
    known = {key: value for key, value in settings.items() if key in get_defaults(name)}
    agent = osaka_agents.make(name, env, device="cpu", **known)
    result = osaka_agents.evaluate(agent, env, steps=STEP_COUNT, progress=False)
    scores = np.reshape(result.columns["score"], (BLOCK_COUNT, -1)).mean(axis=1)
    return scores.tolist(), result.about["agent_settings"]


def update_pins():
    previous, pins = read_pins(), {}
    for case, (name, _, settings) in CASES.items():
        pin = previous.get(case, {})
        if pin.get("revision") != BUILT_IN[name].revision:
            scores, complete = run_case(case, settings)
            pin = {"revision": BUILT_IN[name].revision, "scores": scores, "settings": complete}
        added = {k: v for k, v in get_defaults(name).items() if k not in get_released_names(name)}
        pins[case] = pin | {"added_defaults": added | pin.get("added_defaults", {})}
    lines = ",\n".join(f" {json.dumps(case)}: {json.dumps(pin)}" for case, pin in pins.items())
    PINS_PATH.write_text(f"{{\n{lines}\n}}\n")


def get_released_names(name):
    """Return the settings that enter the identity even at their defaults."""
    return RELEASED_AGENTS.get(name, {"settings": get_defaults(name)})["settings"].keys()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["OSAKA_CACHE_DIR"] = cache_directory
        update_pins()
