"""A tabular task as the alias tables that kernels draw from."""

import functools
import weakref
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mcfast.envs.tabular import TabularMDP
from mcfast.sampling.job import Job
from mcfast.support.arrays import aligned
from mcfast.support.checks import Array
from mcfast_kernels.base import alias
from mcfast_kernels.base.alias import CELL, AliasRows
from mcfast_kernels.play import outcomes, packed_alias
from mcfast_kernels.play.outcomes import RowPlan
from mcfast_kernels.play.packed_alias import PackedTable
from mcfast_kernels.returns.tape import STEP

T = TypeVar("T")

MAX_PACKED_CELLS = 2**17  # past this, padded rows leave the cache and take long to build


def per_task(function: Callable[[TabularMDP], T]) -> Callable[[TabularMDP], T]:
    """Remember a result for as long as its task lives."""
    results: weakref.WeakKeyDictionary[TabularMDP, T] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(env: TabularMDP) -> T:
        if env not in results:
            results[env] = function(env)
        return results[env]

    return remembered


def alias_rows(first: Array, weight: Array, own: Array) -> AliasRows:
    """Alias tables in which row i picks among `own[first[i] : first[i + 1]]`."""
    rows = AliasRows(first, aligned(len(weight), CELL))
    rows.cells["own"] = own
    alias.build(rows, weight.astype(np.float64), np.empty(len(weight), np.int64))
    return rows


def numbered_outcomes(env: TabularMDP) -> Array:
    return env.model.next.astype(np.int64) << 32 | np.arange(len(env.model.next))


@per_task
def step_records(env: TabularMDP) -> Array:
    steps = np.empty(len(env.outcome_pair), STEP)
    steps["reward"], steps["pair"] = env.model.reward, env.outcome_pair
    steps["state"] = env.outcome_pair // env.n_actions
    return steps


@per_task
def packed_row_bits(env: TabularMDP) -> int | None:
    """How wide a packed table's rows must be; None if the task is too large for one."""
    model = env.model
    if env.n_states >= 2**packed_alias.STATE_BITS or len(model.next) > 2**packed_alias.COLUMN_BITS:
        return None
    bits = int(np.diff(model.first[: -1 : env.n_actions]).max() - 1).bit_length()
    return bits if env.n_states << bits <= MAX_PACKED_CELLS else None


class PolicyTables:
    """The tables that play a job's acting policy, each built when it is first asked for.

    Rows that are as in an `earlier` one's tables are copied from there. The result is the same.
    """

    def __init__(self, env: TabularMDP, job: Job, earlier: "PolicyTables | None" = None) -> None:
        self._env = env
        # The policy is copied, since the next one may be written over it.
        first, changed = np.empty(env.n_states + 2, np.int64), np.empty(env.n_states + 1, bool)
        opening = np.empty(0) if packed_row_bits(env) is None else job.opening
        self.plan = RowPlan(job.acting.flatten(), opening, first, changed)
        any_changed = outcomes.compare(env.model, self.plan, (earlier or self).plan)
        self._rows: AliasRows | None = None
        self._packed: PackedTable | None = None
        self._earlier_rows: AliasRows | None = earlier._rows if earlier else None
        self._earlier_packed: PackedTable | None = earlier._packed if earlier else None
        if not any_changed:
            self._rows, self._packed = self._earlier_rows, self._earlier_packed

    def _plan_from(self, earlier_table: object) -> RowPlan:
        if earlier_table is None:
            return self.plan._replace(changed=np.ones_like(self.plan.changed))
        return self.plan

    def rows(self) -> AliasRows:
        """For a task of any size: a row for each state, and an empty one for the end."""
        if self._rows is None:
            earlier = self._earlier_rows
            plan, size = self._plan_from(earlier), int(self.plan.first[-2])
            rows = AliasRows(np.minimum(plan.first, size), aligned(size + 1, CELL, np.empty))
            weight, stack = np.empty(size), np.empty(size, np.int64)
            outcomes.build(self._env.model, plan, rows.cells, earlier or rows, weight, stack)
            self._rows, self._earlier_rows = rows, None
        return self._rows

    def packed(self, keys: Array) -> PackedTable:
        """For a small task, with the uint32 `keys[0]` for opening steps and else `keys[1]`."""
        if self._packed is None:
            env, earlier = self._env, self._earlier_packed
            plan, row_bits = self._plan_from(earlier), packed_row_bits(env)
            assert row_bits is not None
            start_width = packed_alias.start_width(plan)
            size, widest = (env.n_states << row_bits) + start_width, max(start_width, 1 << row_bits)
            cells, rest = np.zeros((size, 2), np.uint32), np.empty(size, np.uint64)
            if earlier is not None:
                shared = min(size, len(earlier.rest))
                cells[:shared], rest[:shared] = earlier.cells[:shared], earlier.rest[:shared]
            table = PackedTable(cells, rest, row_bits, env.n_states)
            packed_alias.pack(env.model, plan, keys, table, scratch_row(widest), np.empty(widest))
            self._packed = table
        return self._packed


def scratch_row(width: int) -> AliasRows:
    return AliasRows(np.empty(width, np.int64), np.empty(width, CELL))


def new_cursor() -> packed_alias.Cursor:
    words = aligned(packed_alias.ROUNDS * packed_alias.LANES // 2, np.uint64)
    return packed_alias.Cursor(
        aligned(2 * packed_alias.LANES, np.uint32), words, words.view(np.uint32)
    )
