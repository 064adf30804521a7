import json
import random
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch

import osaka_agents
import osaka_env
from helpers import SHORT_PRETRAINING
from osaka_agents.storage.checkpoints import Checkpoint
from osaka_env.core.chain import Visit
from osaka_env.evaluation.probes import select_visits

CLASS_COUNT, EXAMPLE_COUNT, WAYS = 6, 10, 2
SEQUENCE = [("a", 4), ("a", 4), ("b", 4)]


def make_env(**arguments):
    """Return an env whose examples are (family, class, index). Indices 8 and 9 are held out."""
    grids = np.indices((2, CLASS_COUNT, EXAMPLE_COUNT)).reshape(3, 2, -1).transpose(1, 2, 0)
    data = {name: (grid, grid[:, 1]) for name, grid in zip("ab", grids, strict=True)}
    options = {"holdout": 0.2} | {
        k: arguments.pop(k) for k in ("labels", "holdout") if k in arguments
    }
    return osaka_env.StreamEnv(
        osaka_env.from_arrays(data, ways=WAYS, shots=2, **options), **arguments
    )


class TableAgent:
    """Stores the labels of the latest `capacity` classes, and predicts `default` for others."""

    def __init__(self, capacity=100, default=0):
        self.labels, self.capacity, self.default = {}, capacity, default

    def act(self, obs):
        return [self.labels.get(tuple(x[:2]), self.default) for x in obs["x"]]

    def observe(self, obs, *outcome):
        for x, y in zip(obs["feedback_x"], obs["feedback_y"], strict=True):
            self.labels[tuple(x[:2])] = y
        self.labels = dict(list(self.labels.items())[-self.capacity :])


class ImprovingAgent:
    """Predicts a value that approaches the target by 1 with each batch that it observes."""

    def __init__(self):
        self.batch_count = 0

    def act(self, obs):
        return np.full((2, 1), float(self.batch_count))

    def observe(self, *outcome):
        self.batch_count += 1


class ConstantFamily:
    def sample_task(self, rng):
        return None

    def sample_batch(self, task, rng):
        return np.zeros((2, 1)), np.full((2, 1), 20.0)


def test_metrics_match_a_worked_example():
    space = gym.spaces.Box(-99, 99, (2, 1), np.float64)
    benchmark = osaka_env.Benchmark({"a": ConstantFamily(), "b": ConstantFamily()}, space, space)
    env = osaka_env.StreamEnv(benchmark, sequence=SEQUENCE)
    summary = osaka_env.evaluate(ImprovingAgent(), env, probe_every=5).summary()
    # After t steps and one support batch, the agent predicts t + 1.
    score = {t: -((20 - t - 1) ** 2) for t in range(13)}
    assert summary["probes"]["steps"] == [0, 5, 10, 12]
    assert summary["probes"]["tasks"][1]["scores"] == [score[t] for t in (0, 5, 10, 12)]
    assert summary["forgetting"] == (score[4] + score[8]) / 2 - score[12]
    assert summary["forward_transfer"] == (score[4] + score[8]) / 2 - score[0]
    assert summary["probe_by_family"] == {"a": score[12], "b": score[12]}
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary


@pytest.mark.parametrize(("capacity", "forgetting"), [(100, 0), (WAYS, 1)])
def test_fixed_labels_measure_class_incremental_forgetting(capacity, forgetting):
    agent = TableAgent(capacity, default=2 * CLASS_COUNT - 1)  # A label of the unvisited family.
    env = make_env(labels="fixed", sequence=[("a", 4)] * 3)
    summary = osaka_env.evaluate(agent, env, probe_every=100).summary()
    assert (summary["forgetting"], summary["forward_transfer"]) == (forgetting, 0)
    assert summary["probe_by_family"] == pytest.approx({"a": 1 - 2 * forgetting / 3, "b": None})


def test_held_out_examples_are_predicted_and_never_given_as_feedback():
    predicted, feedback = set(), set()

    class LoggingAgent(TableAgent):
        def act(self, obs):
            predicted.update(obs["x"][:, 2].tolist())
            feedback.update(obs["feedback_x"][:, 2].tolist())
            return super().act(obs)

        def observe(self, obs, *outcome):
            feedback.update(obs["feedback_x"][:, 2].tolist())
            super().observe(obs)

    result = osaka_env.evaluate(LoggingAgent(), make_env(sequence=SEQUENCE), probe_every=4)
    assert predicted - feedback == {8, 9}
    assert result.summary()["probe_by_family"] == {"a": 1, "b": 1}


class TorchAgent(torch.nn.Module):
    """Has momentum outside its inherited `state_dict`, and uses every global generator."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(1, 1)
        self.optimizer = torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)

    def act(self, obs):
        noise = random.random() + np.random.random() + torch.rand(1)
        return (self.linear(torch.tensor(obs["x"]).float()) + noise).detach().numpy()

    def observe(self, obs, *outcome):
        x, y = (torch.tensor(obs[key]).float() for key in ("feedback_x", "feedback_y"))
        self.optimizer.zero_grad()
        (self.linear(x) - y).square().mean().backward()
        self.optimizer.step()


@pytest.mark.parametrize("name", ["c-maml", "tide", "bgd", "nearest-neighbour", "random", "torch"])
def test_probes_do_not_change_the_run(name):
    env, results = gym.make("OSAKA-Sinusoid-v0", alpha=0.8), []
    settings = {"c-maml": SHORT_PRETRAINING, "tide": {"pretraining": False}}.get(name, {})
    for probe_every in (None, 7):
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(0)
        agent = TorchAgent() if name == "torch" else osaka_agents.make(name, env, **settings)
        if name == "c-maml":
            osaka_agents.pretrain(agent, env, progress=False)
        results.append(osaka_env.evaluate(agent, env, steps=25, probe_every=probe_every))
    assert results[0].to_frame().equals(results[1].to_frame())
    assert "forgetting" not in results[0].summary()
    assert np.isfinite(results[1].summary()["forgetting"])


def test_probes_resume_from_a_checkpoint(tmp_path):
    env = gym.make("OSAKA-Sinusoid-v0", alpha=0.8)

    def evaluate_agent(**arguments):
        agent = osaka_agents.make("nearest-neighbour", env)
        return osaka_env.evaluate(agent, env, steps=20, **{"probe_every": 6} | arguments)

    scores = []

    def interrupt(score):
        scores.append(score)
        if len(scores) == 13:
            raise KeyboardInterrupt

    checkpoint = Checkpoint(tmp_path / "checkpoint", interval=0)
    with pytest.raises(KeyboardInterrupt):
        evaluate_agent(checkpoint=checkpoint, on_step=interrupt)
    with pytest.raises(ValueError, match="probe_every"):
        evaluate_agent(checkpoint=checkpoint, probe_every=None)
    resumed = evaluate_agent(checkpoint=checkpoint)
    assert resumed.about["resumed_at"] == 12
    assert resumed.about["probes"] == evaluate_agent().about["probes"]


def test_probes_use_probability_actions_and_ignore_feedback_wrappers():
    env = make_env(sequence=SEQUENCE)
    env = osaka_env.MissingFeedback(osaka_env.ProbabilityActions(env), rate=1)

    class ProbabilityAgent(TableAgent):
        def act(self, obs):
            return 0.2 + 0.6 * np.eye(WAYS)[super().act(obs)]

    summary = osaka_env.evaluate(ProbabilityAgent(), env, probe_every=100).summary()
    assert summary["probe_by_family"] == pytest.approx(dict.fromkeys("ab", np.log(0.8)))


def test_divergence_on_a_probe_leaves_the_run_scored():
    class FragileAgent(TableAgent):
        def act(self, obs):
            return np.where(obs["x"][:, 2] < 8, super().act(obs), np.nan)

    summary = osaka_env.evaluate(
        FragileAgent(), make_env(sequence=SEQUENCE), probe_every=4
    ).summary()
    expected = osaka_env.evaluate(TableAgent(), make_env(sequence=SEQUENCE)).summary()
    assert (summary["mean_reward"], summary["forgetting"]) == (expected["mean_reward"], None)


def test_many_contexts_are_sampled_evenly_from_each_family():
    visits = [Visit(index, int(index % 4 == 0), index, index + 1) for index in range(120)]
    selected = select_visits([*visits, Visit(4, 1, 120, 121)])
    assert [visit.start for visit in selected if visit.family] == list(range(4, 120, 8))
    assert len(selected) == 30


def test_unsupported_env_or_agent_is_rejected():
    with pytest.raises(ValueError, match="holdout"):
        osaka_env.evaluate(TableAgent(), make_env(holdout=0), probe_every=5)
    with pytest.raises(ValueError, match="probe_every must be at least 1"):
        osaka_env.evaluate(TableAgent(), make_env(), probe_every=0)
    for env_id in ("OSAKA-Moons-v0", "OSAKA-CartPole-v0"):
        with pytest.raises(TypeError, match="few-shot"):
            osaka_env.evaluate(TableAgent(), gym.make(env_id), probe_every=5)
    agent = TableAgent()
    agent.lock = threading.Lock()
    with pytest.raises(TypeError, match="state_dict"):
        osaka_env.evaluate(agent, make_env(), probe_every=5)
