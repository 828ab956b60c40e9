"""Tasks and policies that several test files use."""

import numpy as np

import mcfast as mc

BLACKJACK = mc.Blackjack()
STICK_ON_20 = [int(total < 20) for total, _, _ in BLACKJACK.states]


def random_task(seed, n_states=5, n_actions=3, *, cycles=True, final_rewards=False, max_steps=None):
    """Some actions are illegal, and every step may end the episode."""
    rng = np.random.default_rng(seed)
    transitions = []
    for state in range(n_states):
        later = range(0 if cycles else state + 1, n_states)
        legal = rng.random(n_actions) < 0.8
        legal[rng.integers(n_actions)] = True
        transitions.append([])
        for allowed in legal:
            targets = rng.choice(later, 2).tolist() if later else []
            chances = rng.dirichlet([4] * (len(targets) + 2))
            outcomes = [(s, 0 if final_rewards else rng.normal(), False) for s in targets]
            outcomes += [(0, r, True) for r in ([-1, 2] if final_rewards else rng.normal(size=2))]
            transitions[-1].append(
                [(p, *outcome) for p, outcome in zip(chances, outcomes, strict=True)] * int(allowed)
            )
    return mc.TabularMDP(transitions, rng.dirichlet([4] * n_states), max_steps)


def random_policy(env, seed, evenness=3.0):
    table = np.random.default_rng(seed).gamma(evenness, size=env.legal.shape) * env.legal
    return table / table.sum(axis=1, keepdims=True)


def bandit(*arms):
    """One state, whose arms are lists of (probability, reward)."""
    return mc.TabularMDP([[[(p, 0, reward, True) for p, reward in arm] for arm in arms]], [1])


def chain(length, n_actions=1):
    """Every action moves on, and the last step pays 1."""
    steps = [[(1, s + 1, float(s + 1 == length), s + 1 == length)] for s in range(length)]
    return mc.TabularMDP([[step] * n_actions for step in steps], np.arange(length) == 0)
