"""Small control envs, agents and models that several test files use."""

import gymnasium as gym
from stable_baselines3 import PPO, SAC

import osaka_agents
from helpers import SHORT_PRETRAINING

SMALL_POLICY = {
    "pretrain_steps": 32,
    "envs": 2,
    "decay_lr": False,  # The only update would have a learning rate of 0.
    "hyperparameters": {"n_steps": 16, "batch_size": 16, "n_epochs": 1},
}
SMALL_ESTIMATOR = {"estimator_steps": 60, "estimator_updates": 4}
SMALL_SETTINGS = {
    "ppo": SMALL_POLICY | {"online_rollout": 16},
    "rma": SMALL_POLICY | SMALL_ESTIMATOR,
    "context-ppo": SMALL_POLICY | SMALL_ESTIMATOR,
    "sac": {
        "pretrain_steps": 12,
        "hyperparameters": {"learning_starts": 8, "batch_size": 8, "buffer_size": 20},
    },
    "c-maml-rl": SHORT_PRETRAINING
    | {"random_steps": 60, "planned_steps": 15, "horizon": 4, "candidates": 8},
}


SMALL_HYPERPARAMETERS = {
    PPO: {"n_steps": 16, "batch_size": 4, "n_epochs": 1},
    SAC: {"learning_starts": 0, "batch_size": 1, "buffer_size": 100},
}


def make_control_env(name="Pendulum", **arguments):
    return gym.make(f"OSAKA-{name}-v0", **{"time_limit": 12} | arguments)


def make_small_agent(name, env, **settings):
    return osaka_agents.make(name, env, **SMALL_SETTINGS[name] | settings)


def collect_actions(agent, env, seed=0, steps=40):
    result = osaka_agents.evaluate(agent, env, seed=seed, steps=steps, save_predictions=True)
    return result.columns["predictions"]


def make_model(algorithm, env=None, **options):
    options = {"policy_kwargs": {"net_arch": [8]}} | SMALL_HYPERPARAMETERS[algorithm] | options
    return algorithm(
        "MlpPolicy", env or make_control_env(time_limit=8), seed=0, device="cpu", **options
    )


def wrap_model(model, mode="online"):
    settings = {"online_rollout": 16} if isinstance(model, PPO) else {}
    name = type(model).__name__.lower()
    return osaka_agents.make(
        name, make_control_env(time_limit=8), model=model, mode=mode, **settings
    )


def run_steps(agent, step_count):
    result = osaka_agents.evaluate(
        agent, make_control_env(time_limit=8), steps=step_count, save_predictions=True
    )
    return result.columns["predictions"]


def make_task_env(name, **arguments):
    return gym.make(f"osaka_env:OSAKA-{name}-v0", **arguments)


def run_episodes(env, steps, seed=None):
    """Take `steps` random actions, resetting after each episode, and return the outcomes."""
    if seed is not None:
        env.reset(seed=seed)
    env.action_space.seed(0)
    outcomes = []
    for _ in range(steps):
        outcomes.append(env.step(env.action_space.sample()))
        if any(outcomes[-1][2:4]):
            env.reset()
    return outcomes


def collect_reset_infos(env, episodes, seed=0):
    return [env.reset(seed=None if episode else seed)[1] for episode in range(episodes)]
