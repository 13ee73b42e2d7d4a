import copy

import numpy as np
import pytest
import torch

from resgat.allocation.intraday.environment import Fee, Intraday, account
from resgat.allocation.intraday.network import GRADIENT, ONLINE, TARGET, new_network, tanh
from resgat.allocation.intraday.replay import OWN_CHOICE, new_replay, play
from resgat.allocation.intraday.settings import AgentSettings, SpanSettings
from resgat.allocation.intraday.spans import split, whole_span
from resgat.allocation.intraday.training import train
from resgat.allocation.intraday.updates import Rates, update_ddpg, update_dqn
from resgat.data.simulation.minutes import MinuteSimulation, simulate_minutes
from tests.allocation.intraday.reference import Reference, bars_of, position_of

RATES, WINDOW, SLOTS = Rates(0.01, 0.9, 0.2, 0.1), 5, 50


def lively(inputs, outputs, cell, seed):
    """A network whose outputs vary enough to take every position."""
    network = new_network(inputs, 12, outputs, cell, np.random.default_rng(seed))
    network.first[:] *= 3
    network.third[:] *= 600
    network.third[:, :-1] -= network.third[:, :-1].mean(axis=1, keepdims=True)
    network.third[:, -1] = 0
    return network


def segments():
    close = 100 + np.random.default_rng(0).standard_normal(90).cumsum()
    return whole_span(bars_of(close, segment=np.arange(90) // 15), SpanSettings(window=WINDOW), 0.7)


def experience(policy):
    """A ring that has wrapped, some batches from it, and the same as torch reads them."""
    random, span = np.random.default_rng(1), segments()
    replay = new_replay(SLOTS, policy, span)
    play(policy, True, span, Fee(0.002), replay, 0, random.integers(-1, 3, 70))
    batches = random.integers(21, 70, (6, 16)) % SLOTS
    assert replay.last[batches].any() and (batches == SLOTS - 1).any()
    now = [[torch.tensor(values[slots]).double() for values in replay] for slots in batches]
    then = [[torch.tensor(values[(slots + 1) % SLOTS]).double() for values in replay[:2]] for slots in batches]
    return replay, batches, zip(now, then, strict=True)


class Learner:
    def __init__(self, network):
        self.online = Reference(network)
        self.target, self.adam = copy.deepcopy(self.online), torch.optim.Adam(self.online.parameters(), RATES.learning)

    def descend(self, loss):
        self.adam.zero_grad()
        loss.backward(inputs=list(self.online.parameters()))
        self.adam.step()
        for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
            target.data.lerp_(online.data, RATES.soft_update)

    def check(self, network):
        for layer, online, target in zip(network, self.online.layers, self.target.layers, strict=True):
            np.testing.assert_allclose(layer[GRADIENT], online.grad, atol=1e-4)
            np.testing.assert_allclose(layer[ONLINE], online.data, atol=1e-4)
            np.testing.assert_allclose(layer[TARGET], target.data, atol=1e-4)


def test_tanh_is_accurate_and_bounded():
    points = np.float32([*np.linspace(-9, 9, 721), -1e30, 1e30])
    found = np.array([tanh(x) for x in points])
    assert np.abs(found - np.tanh(points)).max() < 1e-5 and np.abs(found).max() <= 1


@pytest.mark.parametrize("cell", [True, False])
def test_ddpg_updates_equal_torchs(cell):
    networks = lively(WINDOW + 1, 1, cell, 2), lively(WINDOW + 2, 1, False, 3)
    actor, critic = map(Learner, networks)
    replay, batches, tensors = experience(networks[0])
    update_ddpg(*networks, replay, batches[:2], 0, RATES)
    update_ddpg(*networks, replay, batches[2:], 2, RATES)
    for (states, memory, taken, rewards, last), (next_states, next_memory) in tensors:
        ahead = critic.target(torch.cat([next_states, position_of(actor.target(next_states, next_memory))], 1))
        goal = rewards + RATES.discount * (1 - last) * ahead[:, 0].detach()
        critic.descend(torch.nn.functional.mse_loss(critic.online(torch.cat([states, taken], 1))[:, 0], goal))
        output = actor.online(states, memory)
        value = critic.online(torch.cat([states, torch.tanh(output)], 1))
        actor.descend((RATES.saturation_penalty * output**2 - value).mean())
    actor.check(networks[0])
    critic.check(networks[1])


def test_dqn_updates_equal_torchs():
    network = lively(WINDOW + 1, 3, False, 4)
    values, (replay, batches, tensors) = Learner(network), experience(network)
    update_dqn(network, replay, batches, 0, RATES)
    for (states, _, taken, rewards, last), (next_states, _) in tensors:
        goal = rewards + RATES.discount * (1 - last) * values.target(next_states).amax(1).detach()
        values.descend(torch.nn.functional.mse_loss(values.online(states).gather(1, taken.long() + 1)[:, 0], goal))
    values.check(network)


@pytest.mark.parametrize("remembers", [True, False])
def test_playing_equals_torchs_cell_stepped_through_the_environment(remembers):
    span, fee, policy = segments(), Fee(0.002), lively(WINDOW + 1, 1, True, 2)
    replay, positions = new_replay(100, policy, span), np.full(len(span.price), OWN_CHOICE)
    play(policy, remembers, span, fee, replay, 0, positions[:13])
    play(policy, remembers, span, fee, replay, 13, positions[13:])
    assert set(positions) == {-1, 0, 1}

    market, actor, memory = Intraday(span, fee), Reference(policy), torch.zeros(1, 24).double()
    state, _ = market.reset()
    for minute, position in enumerate(positions):
        np.testing.assert_array_equal(replay.states[minute], state)
        np.testing.assert_allclose(replay.memories[minute], memory[0], atol=1e-4)
        assert position == position_of(actor(torch.tensor(state[None]).double(), memory))
        state, reward, _, _, info = market.step(position + 1)
        assert replay.rewards[minute] == pytest.approx(reward / 0.7)
        memory = actor.memory.detach() * (remembers and not info["closed"])


def earned(method, drift, rate=2e-4):
    """The training, and the test span's account."""
    spans = split(simulate_minutes(MinuteSimulation(bars=20_000, drift=drift, seed=11)), SpanSettings(window=20))
    agent = AgentSettings(hidden=16, steps=16_000, learning_rate=1e-3, checkpoints=4, replay=5000)
    trained = train(method, spans.train, spans.validation, rate, agent, 0)
    kept = account(spans.validation, Fee(rate), trained.trader.positions(spans.validation))[0].sum()
    assert kept == trained.validation[trained.steps] == max(trained.validation.values())
    profit, _, trades = account(spans.test, Fee(rate), trained.trader.positions(spans.test))
    return profit.sum() / np.linalg.norm(spans.test.next_price - spans.test.price), trades.sum()


@pytest.mark.parametrize("method", ["ddpg_lstm", "ddpg", "dqn"])
def test_each_method_finds_a_strong_drift_and_nothing_in_a_random_walk(method):
    assert earned(method, 0.5)[0] > 12
    assert earned(method, 0.0)[0] < 2.5


def test_a_fee_that_ignores_the_price_teaches_overtrading():
    assert earned("unpriced_fee", 0.3, 6e-4)[1] > 2 * earned("ddpg_lstm", 0.3, 6e-4)[1]
