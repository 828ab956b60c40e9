"""Bellman backups. Value arrays have one more entry than there are states: 0, for the end."""

import math

from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.model import Model

ROUNDING = 1e-13  # a smaller relative gain is a tie


@inline
def backup(model: Model, pair: int, gamma: float, v: Array) -> tuple[float, float]:
    """q(s, a) = Σ p (r + γ v(s')), and the size of its terms, which scales its rounding error."""
    total = size = mass = 0.0
    for outcome in range(u64(model.first[pair]), u64(model.first[pair + 1])):
        p, reward = model.probability[outcome], model.reward[outcome]
        later = gamma * v[u64(model.next[outcome])]
        total += p * (reward + later)
        size += p * (abs(reward) + abs(later))
        mass += p
    # Probabilities that sum to a hair over 1 would make a loop look like a gain.
    return total / mass, size


@kernel
def evaluate(
    model: Model, order: Array, gamma: float, table: Array, v: Array, new: Array, sweeps: int
) -> bool:
    """Repeat v(s) ← Σ π(a|s) q(s, a), and return whether v has stopped changing.

    Pass `v` as `new` too for a sweep in place: backward through an acyclic task, one is enough.
    """
    for _ in range(sweeps):
        for state in order:
            total = mass = 0.0
            for action in range(model.n_actions):
                p = table[state, action]
                if p > 0:
                    total += p * backup(model, state * model.n_actions + action, gamma, v)[0]
                    mass += p
            new[state] = total / mass if mass > 0 else 0.0
        settled = True
        for state in order:
            settled &= abs(new[state] - v[state]) <= 1e-16 * abs(v[state])
            v[state] = new[state]
        if settled:
            return True
    return False


@kernel
def improve(
    model: Model,
    order: Array,
    gamma: float,
    epsilon: float,
    noise: float,
    actions: Array,
    v: Array,
    new: Array,
) -> int:
    """One sweep of new(s) ← (1 − ε) max q(s, a) + ε mean q(s, a); returns how many actions changed.

    An action gives way only to one that is better by more than rounding and `noise`, so a tie
    never turns a policy that ends into one that loops. Action -1 quits, for a return of 0.
    """
    changed = 0
    for state in order:
        best = -math.inf
        held = total = best_size = 0.0
        choice = legal = 0
        for action in range(model.n_actions):
            pair = state * model.n_actions + action
            if model.first[pair] < model.first[pair + 1]:
                q, size = backup(model, pair, gamma, v)
                total += q
                legal += 1
                if action == actions[state]:
                    held = q
                if q > best:
                    best, best_size, choice = q, size, action
        if epsilon > 0:
            best = (1 - epsilon) * best + epsilon * total / legal
            if actions[state] >= 0:
                held = (1 - epsilon) * held + epsilon * total / legal
        if best > held + ROUNDING * best_size + noise:
            actions[state], held = choice, best
            changed += 1
        new[state] = held
    return changed


@kernel
def relax(first: Array, column: Array, p: Array, b: Array, x: Array) -> None:
    """Gauss–Seidel on x = b + P x, forward and then backward; P is in compressed rows."""
    n = len(x)
    for step in range(2 * n):
        row = u64(min(step, 2 * n - 1 - step))
        total = b[row]
        for entry in range(u64(first[row]), u64(first[row + u64(1)])):
            total += p[entry] * x[u64(column[entry])]
        x[row] = total
