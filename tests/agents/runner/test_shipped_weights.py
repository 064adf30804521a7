import shutil

import gymnasium as gym
import pytest
import torch

import osaka_agents
from helpers import make_synbols
from osaka_agents.runner import shipped_weights
from osaka_agents.runner.provenance import get_provenance
from osaka_agents.storage.state_files import load_state, read_metadata, save_state

SYNBOLS = "OSAKA-Synbols-v0"
C_MAML_FILE = shipped_weights.SHIPPED_DIRECTORY / "c-maml-synbols.safetensors"


def get_source(name, env, **settings):
    agent = osaka_agents.make(name, env, device="cpu", **settings)
    source = (get_provenance(agent).pretraining or {}).get("source")
    assert agent.needs_pretraining == (source is None)
    return source


@pytest.mark.parametrize(
    ("name", "env_args"),
    [
        ("c-maml", {"ways": 5}),
        ("c-maml", {"shots": 1}),
        ("c-maml", {"labels": "fixed"}),
        ("anil", {}),
        ("fine-tuning", {"ways": 3}),
        ("sparse-c-maml", {"ways": 3}),
        ("rl-pr", {"ways": 3}),
    ],
)
def test_default_preset_starts_from_the_shipped_network(name, env_args):
    agent = osaka_agents.make(name, env := make_synbols(**env_args), device="cpu")
    assert not agent.needs_pretraining
    actual, shipped = agent.state_dict()["slow"]["value"], load_state(C_MAML_FILE)["slow"]["value"]
    for key in (key for key in shipped if not key.startswith(("head.", "lr."))):
        assert torch.equal(actual[key], shipped[key])
    class_count = env.action_space.nvec[0]
    expected_head = shipped["head.weight"] if class_count == 4 else torch.zeros(class_count, 256)
    assert torch.equal(actual["head.weight"], expected_head)
    pretraining = osaka_agents.evaluate(agent, env, steps=2).about["pretraining"]
    assert pretraining["source"] == "transferred"
    assert pretraining["transferred_from"] == read_metadata(C_MAML_FILE)


@pytest.mark.parametrize("name", ["anil", "tide"])
def test_transferred_weights_classify_five_ways_on_every_seed(name):
    options = {"env_args": {"ways": 5, "family_probs": [1, 0, 0]}, "alpha": 1, "device": "cpu"}
    for result in osaka_agents.run(SYNBOLS, name, seeds=2, steps=6, **options):
        assert result.about["pretraining"]["source"] == "transferred"
        assert result.columns["score"][1:].mean() > 0.7  # Chance is 0.2.


def test_gates_keep_their_initial_value():
    agent = osaka_agents.make("sparse-c-maml", make_synbols(ways=3), device="cpu")
    gates = agent.state_dict()["slow"]["value"]["gate.head.weight"]
    assert torch.equal(gates, torch.full((3, 256), agent.settings.gate_init))


@pytest.mark.parametrize(
    ("name", "settings", "source"),
    [
        ("anil", {"dtype": "float64"}, "transferred"),
        ("c-maml", {"outer_lr": 0.1, "preset": "algorithm-3"}, "transferred"),
        ("anil", {"preset": "paper"}, None),
        ("c-maml", {"preset": "paper-pre"}, None),
        ("c-maml", {"max_epochs": 20}, None),
        ("c-maml", {"width": 8}, None),
        ("c-maml", {"shared_pretraining": False}, None),
        ("sparse-c-maml", {"gate": "relu"}, None),
        ("rl-pr", {"network": {"max_epochs": 3}}, None),
    ],
)
def test_paper_preset_or_pretraining_setting_rules_out_a_transfer(name, settings, source):
    assert get_source(name, make_synbols(ways=3), **settings) == source


def test_weights_are_not_transferred_to_other_data():
    env = make_synbols()
    inverted = gym.wrappers.TransformObservation(
        env, lambda obs: obs | {"x": 255 - obs["x"]}, env.observation_space
    )
    assert get_source("anil", inverted) is None
    assert get_source("anil", gym.make("OSAKA-Sinusoid-v0")) is None


def test_omniglot_weights_are_shipped(omniglot_args):
    env = gym.make("OSAKA-Omniglot-v0", family_probs=[1, 0, 0], alpha=1, **omniglot_args)
    assert get_source("anil", env) == "transferred"
    settings = read_metadata(C_MAML_FILE.with_name("c-maml-omniglot.safetensors"))["settings"]
    agent = osaka_agents.make("maml", env, device="cpu", **settings)
    result = osaka_agents.evaluate(agent, env, steps=4)
    assert result.about["pretraining"]["source"] == "shipped"
    assert result.columns["score"][1:].mean() > 0.9  # Chance is 0.1.


def test_transferred_weights_are_reused_by_pretrain_and_can_be_saved(tmp_path):
    agent = osaka_agents.make("anil", env := make_synbols(ways=3), device="cpu")
    agent.pretrain = pytest.fail
    osaka_agents.pretrain(agent, env, reuse=True, out=tmp_path / "weights")
    loaded = osaka_agents.make("anil", env, device="cpu", weights=tmp_path / "weights")
    assert torch.equal(loaded.weights, agent.weights)


def test_stored_run_is_not_reused_after_the_shipped_weights_change(tmp_path, monkeypatch):
    def count_reuses():
        options = {"seeds": 1, "steps": 1, "device": "cpu", "out": tmp_path / "store"}
        return osaka_agents.compare(f"{SYNBOLS},ways=3", "anil", **options).skipped

    path = shutil.copy(C_MAML_FILE, tmp_path)
    monkeypatch.setattr(shipped_weights, "SHIPPED_DIRECTORY", tmp_path)
    assert [count_reuses(), count_reuses()] == [0, 1]
    (state := load_state(path))["slow"]["value"]["conv0.weight"] *= 2
    save_state(path, state, read_metadata(path))
    assert count_reuses() == 0
    monkeypatch.setattr(shipped_weights, "TRANSFER_REVISION", 2)
    assert count_reuses() == 0


def test_different_network_is_rejected():
    with pytest.raises(ValueError, match="do not fit"):
        shipped_weights.transfer_state({"w": torch.ones(4, 8)}, {"w": torch.ones(4, 9)})


@pytest.mark.parametrize(
    "task", ["Pendulum-v0", "CartPole-v1", "Hopper-v0", "HalfCheetah-v0", "Walker2d-v0"]
)
def test_default_policies_are_shipped_for_every_seed(task):
    env, hashes = gym.make(f"OSAKA-{task}"), set()
    modes = [("ppo", {"mode": mode}) for mode in ("frozen", "online", "blind", "oracle")]
    for seed, (name, settings) in enumerate([*modes, ("rma", {}), ("context-ppo", {})]):
        agent = osaka_agents.make(name, env, seed=seed, **settings)
        assert not agent.needs_pretraining
        about = osaka_agents.evaluate(agent, env, steps=3).about
        assert about["pretraining"]["source"] == "shipped"
        hashes.add(about["fingerprints"]["weights"])
    assert len(hashes) == 5  # Only frozen and online share a file.


@pytest.mark.parametrize(
    ("env_args", "settings", "source"),
    [
        ({"gain_ranges": {"higher": 2}, "family_probs": [0, 0, 1]}, {}, "shipped"),
        ({"gain_ranges": {"higher": 2}}, {"mode": "oracle"}, None),
        ({"family_probs": [0, 0, 1]}, {"mode": "blind"}, None),
        ({"gain_ranges": {"pretraining": 2}}, {}, None),
        ({"time_limit": 50}, {}, None),
        ({}, {"pretrain_steps": 1000}, None),
        ({}, {"shared_pretraining": False, "seed": 1}, None),
    ],
)
def test_policy_is_shipped_only_for_its_own_pretraining(env_args, settings, source):
    assert get_source("ppo", gym.make("OSAKA-Pendulum-v0", **env_args), **settings) == source


def test_policy_is_not_shipped_for_other_rewards():
    env = gym.wrappers.TransformReward(gym.make("OSAKA-Pendulum-v0"), lambda reward: -reward)
    assert get_source("ppo", env) is None
