import gymnasium as gym
import numpy as np
import pytest

import osaka_agents
from control_helpers import collect_actions, make_control_env, make_small_agent
from helpers import make_synbols
from osaka_agents.common.hashing import compute_hash

pytestmark = pytest.mark.parametrize("name", ["rma", "context-ppo"])


def test_seeds_share_one_pretraining_unless_disabled(name):
    def hash_pretraining(seed, **settings):
        agent = make_small_agent(name, env := make_control_env(), seed=seed, **settings)
        osaka_agents.pretrain(agent, env)
        return compute_hash(agent.state_dict())

    assert (
        hash_pretraining(0) == hash_pretraining(1) != hash_pretraining(1, shared_pretraining=False)
    )


def test_loading_a_pretrained_state_resets_the_stream(name):
    env = gym.make("OSAKA-Pendulum-v0")
    agent = osaka_agents.make(name, env)
    state = agent.state_dict()
    expected = collect_actions(agent, env)
    assert compute_hash(agent.state_dict()) != compute_hash(state)
    agent.load_state_dict(state)
    assert np.array_equal(collect_actions(agent, env), expected)


def test_acting_before_pretraining_raises(name):
    with pytest.raises(RuntimeError, match="not pre-trained"):
        make_small_agent(name, make_control_env()).act(np.zeros(3))


def test_supervised_env_raises(name):
    with pytest.raises(TypeError, match="needs a control env"):
        osaka_agents.make(name, make_synbols())
