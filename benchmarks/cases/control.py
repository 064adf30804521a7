"""The control agents, compared with Stable-Baselines3 and a plain PyTorch planner."""

import itertools
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import osaka_agents
import osaka_env
from cases.base import Case, Options, Workload, build_step_function, record_steps
from plain.envs import STOCK
from plain.planner import PlainPlanner

PENDULUM = "OSAKA-Pendulum-v0"
ALGORITHMS = {"ppo": PPO, "sac": SAC}
STEP_COUNT = 300


def prepare_evaluation(name: str, task: str, options: Options) -> Workload:
    """The baseline is a fixed policy, also for the agents that estimate a context as well."""
    env, base_env = gym.make(f"OSAKA-{task}-v0"), gym.make(STOCK[task][0])
    model = ALGORITHMS.get(name, PPO)("MlpPolicy", base_env, device="cpu")
    settings = {"model": model} if name in ALGORITHMS else {}
    agent = osaka_agents.make(name, env, device="cpu", **settings)

    def run_baseline() -> None:
        obs, _ = base_env.reset(seed=0)
        for _ in range(STEP_COUNT):
            obs, _, terminated, truncated, _ = base_env.step(
                model.predict(obs, deterministic=True)[0]
            )
            if terminated or truncated:
                obs, _ = base_env.reset()

    return Workload(
        run_baseline,
        partial(osaka_env.evaluate, agent, env, steps=STEP_COUNT),
        STEP_COUNT,
        4 * options.length,
    )


def prepare_pretraining(options: Options) -> Workload:
    arguments, steps = {"n_steps": 128, "batch_size": 256}, 2048 * options.length
    env = gym.make(PENDULUM)
    agent = osaka_agents.make("ppo", env, pretrain_steps=steps, envs=8, hyperparameters=arguments)

    def run_baseline() -> None:
        envs = VecNormalize(make_vec_env("Pendulum-v1", 8))
        PPO("MlpPolicy", envs, device="cpu", **arguments).learn(steps)

    return Workload(
        run_baseline, partial(agent.pretrain, osaka_env.pretraining_envs(env)), steps, 2
    )


def prepare_planning(options: Options) -> Workload:
    env, turns = gym.make(PENDULUM), 4 * options.length
    settings = {"pretraining": False, "adapt": False, "candidates": 200, "horizon": 15}
    agent = osaka_agents.make("c-maml-rl", env, device=options.device, **settings)
    baseline, steps = (
        PlainPlanner(env, agent.settings, options.device),
        record_steps(env, 30 * (turns + 1)),
    )
    return Workload(
        build_step_function(baseline, steps, 30), build_step_function(agent, steps, 30), 30, turns
    )


def list_cases(options: Options) -> Iterator[Case]:
    adaptive = itertools.product(("rma", "context-ppo"), ("Pendulum", "Walker2d"))
    for name, task in [*((name, "Pendulum") for name in ALGORITHMS), *adaptive]:
        prepare = partial(prepare_evaluation, name, task, options)
        yield Case(f"`evaluate` of `{name}`, a step", task, "Stable-Baselines3", prepare)
    yield Case(
        "`ppo` pre-training step",
        "Pendulum",
        "Stable-Baselines3",
        partial(prepare_pretraining, options),
    )
    label, size = "`c-maml-rl` planning step", "200 plans of 15 steps"
    yield Case(label, size, "plain", partial(prepare_planning, options), options.target)
