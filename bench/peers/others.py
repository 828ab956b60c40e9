"""Other ways to play Gymnasium's Blackjack, sticking on 20.

Each gives the episodes that it played, and each state's count and sum of returns.
"""

import functools

import envpool
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.tabular.blackjack import BlackjackFunctional

from gym_game import DEALS, N_STATES, NEXT, STICKS, dealer_odds, row

LOSE, TIE = dealer_odds()


def gymnasium_loop(episodes):
    env, counts, sums = gym.make("Blackjack-v1").unwrapped, [0] * N_STATES, [0.0] * N_STATES
    env.reset(seed=0)
    for _ in range(episodes):
        observation, done, visited = env.reset()[0], False, []
        while not done:
            visited.append(row(*observation))
            observation, reward, done, _, _ = env.step(int(observation[0] < 20))
        for state in visited:
            counts[state] += 1
            sums[state] += reward
    return episodes, np.array(counts), np.array(sums)


def _tables(states, rewards, done, playing=True):
    """From (steps, lanes) arrays. Episodes that are unfinished at the end are dropped."""
    returns, later = np.empty(rewards.shape), np.full(rewards.shape[1], np.nan)
    for t in reversed(range(len(rewards))):
        returns[t] = later = np.where(done[t], rewards[t], later)
    kept = playing & ~np.isnan(returns)
    states = states[kept]
    return (
        done.sum(),
        np.bincount(states, None, N_STATES),
        np.bincount(states, returns[kept], N_STATES),
    )


@functools.cache
def _pool(lanes):
    return envpool.make_gymnasium("Blackjack-v1", num_envs=lanes, num_threads=1, sab=True, seed=0)


def envpool_batches(steps, lanes=512):
    """A lane that has ended spends its next step on the reset."""
    pool, tape, done = _pool(lanes), [], np.zeros(lanes, bool)
    seen = pool.reset()[0]
    for _ in range(steps):
        state, playing = row(*seen.T), ~done
        seen, reward, done, _, _ = pool.step((seen[:, 0] < 20).astype(np.int32))
        tape.append((state, reward, done, playing))
    return _tables(*map(np.array, zip(*tape, strict=True)))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _gymnasium_tape(steps, lanes):
    game = BlackjackFunctional()

    def step(state, key):
        move, deal = jax.random.split(key)
        seen = game.observation(state, None)
        action = (seen[0] < 20).astype(jnp.int32)
        after = game.transition(state, action, move)
        reward, done = game.reward(state, action, after, None), game.terminal(after, None)
        after = jax.tree.map(lambda new, old: jnp.where(done, new, old), game.initial(deal), after)
        return after, (row(*seen), reward, done)

    keys = jax.random.split(jax.random.key(0), (steps + 1, lanes))
    return jax.lax.scan(jax.vmap(step), jax.vmap(game.initial)(keys[0]), keys[1:])[1]


def gymnasium_jax(steps, lanes=512):
    return _tables(*map(np.asarray, _gymnasium_tape(steps, lanes)))


def vectorised_numpy(batches, size=2**15):
    """Lookup tables, one draw for the dealer, and only the live episodes stepped."""
    rng, histogram, moves = np.random.default_rng(0), np.zeros(3 * N_STATES, int), NEXT.ravel()
    for _ in range(batches):
        state, levels = DEALS[rng.integers(len(DEALS), size=size, dtype=np.uint16)], []
        while len(state):
            sticking = np.flatnonzero(STICKS[state])
            result, stuck, u = (
                np.zeros(len(state), np.int8),
                state[sticking],
                rng.random(len(sticking)),
            )
            result[sticking] = (u >= LOSE[stuck]).view(np.int8) + (u >= TIE[stuck])
            after = moves[state * 13 + rng.integers(13, size=len(state), dtype=np.uint16)]
            after[sticking] = -1
            live = np.flatnonzero(after >= 0)
            levels.append((state, result, live))
            state = after[live]
        later = 0
        for state, result, live in reversed(levels):
            result[live], later = later, result
            histogram += np.bincount(state * 3 + result, minlength=len(histogram))
    histogram = histogram.reshape(-1, 3)
    return batches * size, histogram.sum(axis=1), histogram @ [-1.0, 0, 1]
