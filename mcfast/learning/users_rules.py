"""Users' functions as parts of the learning kernel: how to act, where to start, what step to take.

Each is compiled into a small callback, as the body for a named tuple class of its own. What it
returns is checked before it is used.
"""

import collections
import functools
import uuid
from typing import Any

import numba
import numpy as np

from mcfast.envs.task import Task
from mcfast.support.checks import Array
from mcfast.support.functions import UserFunction
from mcfast_kernels.base.callback import Bound
from mcfast_kernels.base.counter_rng import Counter
from mcfast_kernels.base.jit import ByType, inline, kernel, u64
from mcfast_kernels.base.reference import read_context
from mcfast_kernels.base.simd import rarely
from mcfast_kernels.policy.lanes import LANES, Turn
from mcfast_kernels.policy.rules import ShownTables, choose_by_rule, choosers

# What became of the latest call, for the message if it went wrong.
IDLE, RUNNING, BAD_PAIR, BAD_STEP_SIZE = range(4)
CALL = np.dtype([("status", np.int64), ("state", np.int64), ("action", np.int64)])
_INTEGER = numba.types.Integer | numba.types.Boolean
_LANES = np.zeros(1, LANES)[0]
RULE_ARGUMENTS = _LANES, u64(0)


class UsersRule(Bound):
    """A user's function, bound to a group's tables."""

    def __init__(self, function: UserFunction, callee: Any, context: Any, examples: Any) -> None:
        super().__init__(callee, context, examples, users_code=True)
        self._described = function.described

    def blame(self, env: Task, error: Exception) -> None:
        """If the kernel's error came from this function, raise one that says so."""
        status, state, action = self.context.call[0].item()
        if status == IDLE:
            return
        if status == RUNNING:
            raise ValueError(f"{self._described} raised {type(error).__name__}: {error}") from error
        if not (0 <= state < env.n_states and 0 <= action < env.n_actions):
            fault = (
                f"a state or action out of range or illegal: action {action} in row {state}, "
                f"where actions run from 0 to {env.n_actions - 1} and rows to {env.n_states - 1}"
            )
        elif status == BAD_PAIR:
            pair = env.describe(state * env.n_actions + action)
            fault = f"a state or action out of range or illegal: {pair} is illegal, with q = -inf"
        else:
            pair = env.describe(state * env.n_actions + action)
            fault = f"{self.context.alpha[0]:g} for {pair}, but α must be between 0 and 1"
        raise ValueError(f"{self._described} returned {fault}") from None


def acting_rule(function: UserFunction, tables: ShownTables) -> UsersRule:
    state = int(tables.legal.any(axis=1).argmax())
    act, result = _compiled(function, tables, state, 0, _new_rng())
    if not isinstance(result, _INTEGER):
        raise TypeError(f"{function.described} must return an action's number, not {result}")
    return UsersRule(function, choose_by_rule, _context(_acting_type(act), tables), RULE_ARGUMENTS)


def starting_rule(function: UserFunction, tables: ShownTables) -> UsersRule:
    choose, result = _compiled(function, tables, _new_rng())
    parts = result.types if isinstance(result, numba.types.BaseTuple) else ()
    if len(parts) != 2 or not all(isinstance(part, _INTEGER) for part in parts):
        raise TypeError(
            f"{function.described} must return two integers, (state row, action), not {result}"
        )
    context = _context(_asking_type(choose), tables)
    return UsersRule(function, _choose_starts, context, (_LANES,))


def step_size_rule(function: UserFunction, tables: ShownTables) -> UsersRule:
    """It leaves each α in its context's `alpha`."""
    state, action = divmod(int(tables.legal.argmax()), tables.legal.shape[1])
    step_size, result = _compiled(function, tables, state, action, 0)
    if not isinstance(result, _INTEGER | numba.types.Float):
        raise TypeError(f"{function.described} must return a number, not {result}")
    context = _context(_asking_type(step_size), tables)
    return UsersRule(function, _choose_step_size, context, (_LANES, u64(0), u64(0), u64(0)))


def _new_rng() -> Counter:
    return Counter(np.zeros(1, np.uint64))


def _read_only(tables: ShownTables) -> tuple[Array, Array]:
    """By run, state and action."""
    q, n = tables.q.reshape(-1, *tables.legal.shape), tables.n.reshape(-1, *tables.legal.shape)
    q.flags.writeable = n.flags.writeable = False
    return q, n


def _compiled(function: UserFunction, tables: ShownTables, *examples: Any) -> tuple[Any, Any]:
    q, n = (table[0, :-1] for table in _read_only(tables))
    compiled = function.compiled(q, n, *examples)
    # Numba lets a few writes to a read-only array pass, such as through `flat`. NumPy does not.
    plain = [np.random.default_rng(0) if isinstance(x, Counter) else x for x in examples]
    try:
        with np.errstate(all="ignore"):
            function(q, n, *plain)
    except Exception as error:  # any other fault will show in the compiled function too
        if "read-only" in str(error):
            raise TypeError(function.writes_to_tables) from None
    return compiled


def _context(kind: Any, tables: ShownTables) -> Any:
    return kind(*_read_only(tables), tables.legal, _new_rng(), np.zeros(1), np.zeros(1, CALL))


def _new_type() -> Any:
    # Numba tells tuple types apart by name.
    return collections.namedtuple(f"Rule{uuid.uuid4().hex}", "q n legal rng alpha call")


@inline
def _tables_of(rule: Any, run: Any) -> tuple[Array, Array]:
    """The run's own, without the spare row, for a call that now begins."""
    rule.call[0].status = RUNNING
    return rule.q[run][:-1], rule.n[run][:-1]


@inline
def _fail(rule: Any, status: int, state: Any, action: Any) -> None:
    call = rule.call[0]
    call.status, call.state, call.action = status, state, action
    raise ValueError("a user's rule returned a value that cannot be used")


@inline
def _check_action(rule: Any, state: Any, action: Any) -> None:
    if rarely(u64(action) >= u64(rule.legal.shape[1]) or not rule.legal[u64(state), u64(action)]):
        _fail(rule, BAD_PAIR, state, action)
    rule.call[0].status = IDLE


@functools.cache
def _acting_type(act: Any) -> Any:
    kind = _new_type()

    @choosers.body(kind)
    def choose(rule: Any, turn: Turn, bits: Any) -> Any:
        if turn.state == u64(len(rule.legal) - 1):
            return u64(0)
        q, n = _tables_of(rule, turn.run)
        rule.rng.state[0] = bits
        action = np.int64(act(q, n, np.int64(turn.state), turn.episode, rule.rng))
        _check_action(rule, turn.state, action)
        return u64(action)

    return kind


def _ask(rule: Any, arguments: Any) -> Any:
    """What the rule's function returns."""


_askers = ByType(_ask)


@functools.cache
def _asking_type(function: Any) -> Any:
    kind = _new_type()
    _askers.body(kind)(lambda rule, arguments: function(*arguments))
    return kind


@kernel
def _choose_starts(context: Any, lanes: Any) -> None:
    rule = read_context(context)
    for lane in range(lanes.playing):
        q, n = _tables_of(rule, lanes.run[lane])
        rule.rng.state[0] = ~lanes.word[lane]
        row, choice = _ask(rule, (q, n, rule.rng))
        state, action = np.int64(row), np.int64(choice)
        if u64(state) >= u64(len(q)):
            _fail(rule, BAD_PAIR, state, action)
        _check_action(rule, state, action)
        lanes.state[lane], lanes.pair[lane] = state, state * q.shape[1] + action


@kernel
def _choose_step_size(context: Any, lanes: Any, lane: Any, row: Any, pair: Any) -> None:
    rule, state = read_context(context), np.int64(row)
    rule.alpha[0] = 1.0
    if state < len(rule.legal) - 1:
        q, n = _tables_of(rule, lanes.run[lane])
        action = np.int64(pair) - state * q.shape[1]
        rule.alpha[0] = _ask(rule, (q, n, state, action, lanes.episode[lane]))
        if rarely(not 0 <= rule.alpha[0] <= 1):
            _fail(rule, BAD_STEP_SIZE, state, action)
        rule.call[0].status = IDLE
