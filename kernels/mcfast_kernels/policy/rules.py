"""How a learner picks its actions. A rule is a named tuple with a body for `choose`."""

from typing import Any, NamedTuple

from mcfast_kernels.base.counter_rng import as_uniform, word_at
from mcfast_kernels.base.eights import EIGHT, LOW_HALF, gather
from mcfast_kernels.base.jit import Array, ByType, inline, kernel, u64
from mcfast_kernels.base.reference import read_context
from mcfast_kernels.base.simd import any_of, load, rarely, select, store
from mcfast_kernels.policy.agent import Legal
from mcfast_kernels.policy.greedy import EVEN, MIXED, Policy, chance, pick
from mcfast_kernels.policy.lanes import Turn, action_bits, turn_of


def choose(rule: Any, turn: Turn, bits: Any) -> Any:
    """A legal action as a uint64, from a random word and the tables' row for the turn alone."""


def write_chances(rule: Any, turn: Turn, chances: Array) -> None:
    """The probabilities of `choose`. Only a rule that is played in batches needs this."""


choosers, chance_writers = ByType(choose), ByType(write_chances)


class ShownTables(NamedTuple):
    """What a rule acts on. A turn's entries are the `n_actions` from `row * n_actions` on."""

    q: Array  # float64, and -inf for an illegal action
    n: Array  # int64
    legal: Array  # bool (states, n_actions)
    ties: int  # as `greedy` numbers them


@inline
def choose_pair(rule: Any, lanes: Any, i: Any, n_actions: Any) -> None:
    """For the lane at this place in the front."""
    turn = turn_of(lanes, lanes.lane[i], lanes.state[i], n_actions)
    lanes.pair[i] = turn.state * n_actions + choose(rule, turn, action_bits(lanes.word[i]))


@inline
def choose_each(rule: Any, lanes: Any, n_actions: Any) -> None:
    for i in range(lanes.playing):
        choose_pair(rule, lanes, i, n_actions)


@kernel
def choose_by_rule(context: Any, lanes: Any, n_actions: Any) -> None:
    """`choose_each` as a callback."""
    rule = read_context(context)
    if n_actions == u64(2):  # a constant unrolls the loops over actions
        choose_each(rule, lanes, u64(2))
    elif n_actions == u64(4):
        choose_each(rule, lanes, u64(4))
    else:
        choose_each(rule, lanes, n_actions)


class EpsilonSoft(NamedTuple):
    """A policy, or with the turn's chance ε any legal action."""

    policy: Policy
    legal: Legal


@inline
def _any_of(count: Any, bits: Any) -> Any:
    """From the word's low half, since its high half has said whether to explore."""
    return (bits & LOW_HALF) * (count & LOW_HALF) >> u64(32)


@choosers.body(Policy)
def _follow(policy: Policy, turn: Turn, bits: Any) -> Any:
    best = policy.best[turn.acting_row]
    if rarely(best == MIXED):
        return u64(pick(policy.mixed[turn.acting_row], as_uniform(word_at(bits))))
    return select(best == EVEN, _any_of(turn.n_actions, bits), u64(best))


@choosers.body(EpsilonSoft)
def _choose_softly(rule: EpsilonSoft, turn: Turn, bits: Any) -> Any:
    place = turn.state * turn.n_actions + _any_of(u64(rule.legal.counts[turn.state]), bits)
    any_action = u64(rule.legal.actions[place])
    return select(bits < turn.threshold, any_action, choose(rule.policy, turn, bits))


@inline
def choose_in_eights(policy: Policy, lanes: Any, n_actions: Any, spare: Any) -> bool:
    """`choose_each` for `EpsilonSoft`, with one ε for all lanes, where every action is legal.

    False if a row was MIXED, and so the choices must be made again.
    """
    first, threshold, settled = lanes.first_acting_row[0], lanes.threshold[0], True
    stride = lanes.first_acting_row[1] - first & LOW_HALF
    for i in range(u64(0), lanes.playing, EIGHT):
        state, bits = load(lanes.state, i, 8), action_bits(load(lanes.word, i, 8))
        best = gather(policy.best, (load(lanes.lane, i, 8) & LOW_HALF) * stride + state + first)
        explores, any_action = (bits < threshold) & (state != spare), _any_of(n_actions, bits)
        action = select(explores | (best == EVEN) | (best == MIXED), any_action, best)
        store(lanes.pair, i, (state & LOW_HALF) * (n_actions & LOW_HALF) + action)
        settled &= not any_of(best == MIXED)
    return settled


@inline
def soft_chance(rule: EpsilonSoft, turn: Turn, action: Any) -> float:
    """b(a|s) = (1 − ε) π(a|s) + ε / |A(s)|, for a legal action."""
    epsilon, own = turn.exploration, chance(rule.policy, turn.acting_row, action)
    return (1 - epsilon) * own + epsilon / rule.legal.counts[turn.state]


@chance_writers.body(EpsilonSoft)
def _write_soft(rule: EpsilonSoft, turn: Turn, chances: Array) -> None:
    for action in range(turn.n_actions):
        legal = rule.legal.mask[turn.state, action]
        chances[action] = soft_chance(rule, turn, action) if legal else 0.0
