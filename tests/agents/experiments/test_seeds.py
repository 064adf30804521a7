"""A seed that is vectorized with others gives the same result as when it runs alone."""

import copy
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import osaka_agents
from helpers import SHORT_PRETRAINING, are_equal
from osaka_agents.backend import devices
from osaka_agents.backend.seed_state import SeedState, round_up_size
from osaka_agents.baselines.online_adam import OnlineAdam
from osaka_agents.experiments import execution, plans, seeds
from osaka_agents.runner import vector_evaluation
from osaka_agents.storage.checkpoints import Checkpoint

IMAGES = ("OSAKA-Synbols-v0", {"alpha": 0.9, "shots": 1})
SINUSOID = ("OSAKA-Sinusoid-v0", {"alpha": 0.9})
SCRATCH = "pretraining=false,boundary_threshold=0.5,buffer_size=4"
SHORT = ",".join(f"{key}={value}" for key, value in SHORT_PRETRAINING.items())


def run_seeds(stream, agent, together, seeds=(3, 0, 1), steps=200, **options):
    env_id, env_args = stream
    spec = f"{agent},width=4,dtype=float64"
    options = {"device": "cpu", "save_predictions": True, "progress": False} | options
    return osaka_agents.run(
        env_id, spec, seeds=seeds, steps=steps, env_args=env_args, together=together, **options
    )


def assert_results_close(together, sequential):
    for first, second in zip(together, sequential, strict=True):
        assert (first.about["seed"], first.diverged) == (second.about["seed"], second.diverged)
        actual, expected = (result.columns | result.diagnostics for result in (first, second))
        for name in expected:
            np.testing.assert_allclose(
                actual[name], expected[name], rtol=1e-7, atol=1e-9, err_msg=name
            )


@pytest.mark.parametrize(
    ("stream", "agent", "steps"),
    [
        (IMAGES, f"c-maml,{SCRATCH},inner_lr=0.1", 60),
        (IMAGES, f"c-maml,{SCRATCH},first_order=false,consolidation=buffer,inner_lr=0.1", 20),
        (IMAGES, f"anil,{SHORT},shared_pretraining=false", 20),
        (IMAGES, "online-adam,backbone=helpers:build_small_backbone,batch_statistics=true", 20),
        (SINUSOID, f"c-maml,{SCRATCH},prolonged_adaptation=false", 200),
        (SINUSOID, f"sparse-c-maml,{SCRATCH},prolonged_steps=2", 200),
        (SINUSOID, f"maml,{SHORT}", 200),
        (SINUSOID, f"anil,{SHORT}", 200),
        (SINUSOID, f"fine-tuning,{SHORT}", 200),
        (SINUSOID, "online-adam", 200),
        (SINUSOID, "tide,max_epochs=1,epoch_size=9,replay=3,lr=0.0005", 200),
        (IMAGES, "tide,pretraining=false,hazard=0.45", 20),
        (IMAGES, "bgd,samples=2", 10),
        (SINUSOID, f"c-maml,{SCRATCH},prolonged_adaptation=false,first_order=false", 200),
        (SINUSOID, f"c-maml,{SCRATCH},detector=continued,prolonged_lr_scale=1", 200),
        (SINUSOID, "bgd,samples=2", 200),
        (SINUSOID, "meta-bgd,samples=1,inner_steps=1,first_order=false", 200),
        (SINUSOID, "meta-cog,samples=1,inner_steps=1", 200),
    ],
)
def test_stacked_seeds_match_sequential_seeds(stream, agent, steps, tmp_path, monkeypatch):
    together = run_seeds(stream, agent, "stacked", steps=steps)
    monkeypatch.setenv("OSAKA_CACHE_DIR", str(tmp_path))
    assert_results_close(together, run_seeds(stream, agent, "off", steps=steps))
    assert together[0].about["together"] == {"mode": "stacked", "seeds": 3}
    if steps >= 60:
        assert all(result.columns["switched"].sum() >= 2 for result in together)
    if "c-maml" in agent and steps >= 60:
        first, second, _ = (result.diagnostics["boundary"] for result in together)
        assert (first > second).any()
        assert (first < second).any()


@pytest.mark.parametrize(
    ("mode", "agent"),
    [
        ("stacked", f"c-maml,{SCRATCH}"),
        ("concurrent", f"c-maml,{SCRATCH},consolidation=buffer"),
        ("auto", f"c-maml,{SCRATCH},prolonged_adaptation=false,first_order=false"),
        ("stacked", "tide,pretraining=false,replay=2,lr=0.0005"),
        ("stacked", "meta-bgd,samples=2,inner_steps=1"),
        ("stacked", "anil,pretraining=false"),
    ],
)
def test_each_seed_has_its_own_gaps_in_feedback(mode, agent):
    wrappers = ["MissingFeedback,rate=0.3", "DelayedFeedback,delay=1"]
    together, sequential = (
        run_seeds(SINUSOID, agent, m, steps=60, wrappers=wrappers) for m in (mode, "off")
    )
    assert together[0].about["together"] == {"mode": "stacked", "seeds": 3}
    assert_results_close(together, sequential)


def test_diverged_seed_does_not_affect_other_seeds(monkeypatch):
    def make_agent(name, env, seed, **settings):
        agent = osaka_agents.make(name, env, seed=seed, **settings)
        if seed == 0:
            agent._state["weights_square"][0, 0] = torch.nan  # Its first update is the last.
        return agent

    monkeypatch.setattr(plans, "make", make_agent)
    together, sequential = (
        run_seeds(IMAGES, "online-adam", mode, steps=5) for mode in ("stacked", "off")
    )
    assert [bool(result.diverged) for result in together] == [False, True, False]
    assert_results_close(together, sequential)


@pytest.mark.parametrize(("shared", "seeds"), [(True, [0, 0, 0]), (False, [3, 0, 1])])
@pytest.mark.parametrize("agent", [f"maml,{SHORT}", "tide,max_epochs=1,epoch_size=2"])
def test_result_records_its_pretraining_seed(agent, shared, seeds):
    results = run_seeds(SINUSOID, f"{agent},shared_pretraining={shared}", "stacked", steps=2)
    assert [r.about["pretraining"]["settings"]["pretrain_seed"] for r in results] == seeds
    assert osaka_agents.summarise(results)[0]["pretrainings"] == len(set(seeds))
    assert len({r.about["fingerprints"]["weights"] for r in results}) == len(set(seeds))


def test_many_seeds_run_in_groups(monkeypatch):
    monkeypatch.setattr(execution, "MAX_GROUP_SIZE", 2)
    results = run_seeds(SINUSOID, "online-adam", "stacked", seeds=5, steps=2)
    assert [r.about.get("together", {}).get("seeds") for r in results] == [2, 2, 2, 2, None]


def test_other_agents_run_sequentially_and_unknown_mode_is_rejected():
    (result, _) = osaka_agents.run(SINUSOID[0], "random", seeds=2, steps=2, together="stacked")
    assert "together" not in result.about
    with pytest.raises(ValueError, match=r"together must be one of .* got 'yes'"):
        osaka_agents.run(SINUSOID[0], "random", together="yes")


@pytest.mark.parametrize(
    ("stream", "agent", "together", "is_stacked"),
    [
        (SINUSOID, "online-adam", "auto", True),
        (IMAGES, "online-adam", "auto", False),
        (IMAGES, "online-adam", "concurrent", True),
        (IMAGES, "online-adam,backbone=helpers:build_small_backbone", "concurrent", False),
    ],
)
def test_the_mode_depends_on_the_network(stream, agent, together, is_stacked):
    assert ("together" in run_seeds(stream, agent, together, steps=1)[0].about) == is_stacked


def test_an_update_runs_once_and_only_on_the_selected_rows():
    state, calls = SeedState(torch.device("cpu"), "float32", seed_count=4), []
    state["value"] = torch.arange(4.0)

    def negate(rows):
        calls.append(rows["value"].tolist())
        rows["value"] = -rows["value"]

    for mask in ([0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]):
        state.run(negate, np.array(mask, bool))
    assert calls == [[1, 3], [0, -1, 2, -3]]
    assert state["value"].tolist() == [0, 1, -2, 3]


def test_few_graphs_serve_every_count_with_little_padding():
    sizes = {count: round_up_size(count) for count in range(1, 51)}
    assert len(set(sizes.values())) <= 12
    assert all(count <= size < 1.5 * count for count, size in sizes.items())


class OperatorCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.counts[operator] += 1
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("stream", [IMAGES, SINUSOID])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("c-maml", {"pretraining": False, "boundary_threshold": 0.5}),
        ("c-maml", {"pretraining": False, "prolonged_adaptation": False, "first_order": False}),
        ("tide", {"pretraining": False}),
        ("maml", {"pretraining": False, "inner_steps": 1}),
        ("anil", {"pretraining": False, "inner_steps": 2}),
        ("online-adam", {}),
    ],
)
def test_operator_calls_and_reads_do_not_grow_with_the_seed_count(
    stream, name, settings, monkeypatch
):
    """The meta device takes the GPU's branches. Two in three seeds have a large loss."""
    env, reads = gym.make(stream[0], **stream[1]), []

    def download(tensor):
        reads.append(tensor.shape)
        values = np.zeros(tensor.shape)
        values[np.arange(len(values)) % 3 > 0, 1::2] = 99
        return values

    def count_operators(seed_count):
        agent = osaka_agents.make(name, env, device="meta", width=4, **settings)
        vector = type(agent).vectorize([agent] * seed_count)
        envs = gym.make_vec(stream[0], seed_count, **stream[1])
        obs, _ = envs.reset(seed=0)
        for step in range(4):
            reads.clear()
            with OperatorCounter() as counter:
                obs, *outcome, _ = envs.step(vector.act(obs))
                obs["feedback_y"][:] = stream is IMAGES
                vector.observe(obs, *outcome)
                vector.diagnostics()
            assert step < 2 or len(reads) == 1
        return counter.counts

    monkeypatch.setattr(devices, "download", download)
    few = count_operators(3)
    assert few == count_operators(20)
    assert few.total() > 20


def test_vectorize_leaves_the_agents_unchanged_and_refuses_different_settings():
    env = gym.make(SINUSOID[0])
    agents = [osaka_agents.make("bgd", env, seed=seed, device="cpu") for seed in (0, 1)]
    before = copy.deepcopy(agents[1].state_dict())
    vector, envs = type(agents[0]).vectorize(agents), gym.make_vec(SINUSOID[0], 2)
    obs, _ = envs.reset(seed=0)
    vector.observe(*envs.step(vector.act(obs))[:4])
    assert agents[1].state_dict()["rng"] == before["rng"] != vector.export_state(1)["rng"]
    torch.testing.assert_close(agents[1].state_dict()["mean"], before["mean"], rtol=0, atol=0)
    with pytest.raises(ValueError, match="agents 0 and 2 differ"):
        type(agents[0]).vectorize([*agents, osaka_agents.make("bgd", env, device="cpu", beta=2)])


def test_vector_agent_detects_new_values_in_a_reused_read_only_view():
    agent = osaka_agents.make("online-adam", gym.make(SINUSOID[0]), device="cpu")
    vector, buffer = type(agent).vectorize([agent]), np.zeros((1, 5, 1), np.float32)
    view = buffer.view()
    view.flags.writeable = False
    vector.act({"x": view})
    buffer += 1
    np.testing.assert_array_equal(vector.act({"x": view})[0], agent.act({"x": buffer[0]}))


class LastMean:
    """A third party's agent, which predicts the mean of the last targets."""

    def __init__(self, observation_space, action_space, seed=0):
        self.action, self.seed = np.zeros(action_space.shape), seed

    def act(self, obs):
        return self.action

    def observe(self, obs, reward, terminated, truncated):
        self.action = 0 * self.action + obs["feedback_y"].mean(axis=-2, keepdims=True)
        self.action[np.equal(self.seed, 7)] = np.nan

    @classmethod
    def vectorize(cls, agents):
        vector = copy.copy(agents[0])
        vector.action = np.stack([agent.action for agent in agents])
        vector.seed = np.array([agent.seed for agent in agents])
        return vector


@pytest.mark.parametrize("env_args", [{}, {"horizon": 7}])
def test_third_party_agent_is_vectorized(env_args):
    together, sequential = (
        osaka_agents.run(
            SINUSOID[0], LastMean, seeds=[2, 7], steps=20, env_args=env_args, together=m
        )
        for m in ("auto", "off")
    )
    assert together[0].about["together"] == {"mode": "stacked", "seeds": 2}
    assert together[1].diverged == "diverged after 1 steps: the action contains nan"
    assert_results_close(together, sequential)


class AlwaysZero(OnlineAdam):
    def act(self, obs):
        return 0 * super().act(obs)


def test_a_subclass_that_overrides_act_is_not_bypassed():
    results = osaka_agents.run(SINUSOID[0], AlwaysZero, seeds=2, steps=3, save_predictions=True)
    assert not any(result.columns["predictions"].any() for result in results)


def test_a_group_that_exceeds_gpu_memory_is_halved(monkeypatch):
    def evaluate_small_groups(agents, *args):
        if len(agents) > 2:
            raise torch.OutOfMemoryError
        return vector_evaluation.evaluate_vector(agents, *args)

    monkeypatch.setattr(seeds, "evaluate_vector", evaluate_small_groups)
    together, sequential = (
        run_seeds(SINUSOID, "online-adam", m, seeds=7, steps=5) for m in ("stacked", "off")
    )
    assert [r.about.get("together", {}).get("seeds") for r in together] == [2] * 6 + [None]
    assert_results_close(together, sequential)


@pytest.mark.parametrize(
    ("first", "second"), [("stacked",) * 2, ("stacked", "off"), ("off", "auto")]
)
@pytest.mark.parametrize(
    ("agent", "wrappers"),
    [
        (f"c-maml,{SCRATCH},consolidation=buffer", []),
        (f"c-maml,{SCRATCH},prolonged_adaptation=false", []),
        ("tide,pretraining=false,replay=3,lr=0.0005", []),
        ("meta-cog,samples=1,inner_steps=1", ["DelayedFeedback,delay=2"]),
    ],
)
def test_each_seed_resumes_from_its_own_checkpoint(
    agent, wrappers, first, second, tmp_path, monkeypatch
):
    """The interruption falls between two seeds' saves, so they resume from different steps."""
    save, saves = Checkpoint.save, []

    def save_then_interrupt(checkpoint, state):
        saves.append(None)
        if len(saves) > (3 * 35 + 2 if first == "stacked" else 35):
            raise KeyboardInterrupt
        if len(saves) > 30:
            save(checkpoint, state)

    options = {"steps": 50, "wrappers": wrappers}
    with monkeypatch.context() as patch:
        patch.setenv("OSAKA_CHECKPOINT_SECONDS", "0")
        patch.setattr(Checkpoint, "save", save_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_seeds(SINUSOID, agent, first, out=tmp_path, **options)
    resumed = run_seeds(SINUSOID, agent, second, out=tmp_path, **options)
    expected_steps = [36, 36, 35] if first == "stacked" else [35, None, None]
    assert [result.about.get("resumed_at") for result in resumed] == expected_steps
    assert_results_close(resumed, run_seeds(SINUSOID, agent, "off", **options))


def test_prefetch_workers_serve_the_bytes_of_the_single_env(monkeypatch):
    class Recording(LastMean):
        def __init__(self, observation_space, action_space, seed=0):
            self.action, self.seed = np.zeros(action_space.shape, int), seed

        def observe(self, obs, *outcome):
            observations.append(obs)  # Without a copy, so a reused buffer would show.

        vectorize = LastMean.__dict__["vectorize"]

    observations = []
    monkeypatch.setattr(vector_evaluation, "count_prefetch_workers", lambda *_: 2)
    osaka_agents.run(IMAGES[0], Recording, seeds=3, steps=150, env_args=IMAGES[1], progress=False)
    envs = gym.make_vec(IMAGES[0], 3, **IMAGES[1])
    envs.reset(seed=0)
    assert are_equal(observations, [envs.step(envs.action_space.sample())[0] for _ in range(150)])


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:CUDA graph capture failed")
@pytest.mark.parametrize(
    ("agent", "wrappers"),
    [
        (f"c-maml,{SCRATCH},inner_lr=0.1", []),
        (f"c-maml,{SCRATCH},inner_lr=0.1,consolidation=buffer,first_order=false", []),
        (f"c-maml,{SCRATCH},inner_lr=0.1", ["MissingFeedback,rate=0.3", "DelayedFeedback,delay=1"]),
        ("tide,pretraining=false,hazard=0.45,learn_above=1.3", []),
        ("tide,pretraining=false,replay=2", ["MissingFeedback,rate=0.3"]),
        ("bgd,samples=2", []),
        (f"anil,{SHORT}", []),
        ("online-adam,backbone=helpers:build_small_backbone,batch_statistics=true", []),
    ],
)
def test_stacked_seeds_match_sequential_on_cuda(agent, wrappers):
    options = {"seeds": 7, "steps": 20, "device": "cuda", "wrappers": wrappers}
    assert_results_close(
        *(run_seeds(IMAGES, agent, mode, **options) for mode in ("stacked", "off"))
    )
