"""What all groups that learn episode by episode share: the kernel's world, queue and pace."""

import abc
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from mcfast.envs.policies import as_policy, as_table, frozen_actor
from mcfast.envs.simulator import Simulator
from mcfast.envs.step_limit import MAX_CAP, StepLimit
from mcfast.envs.tabular import TabularMDP
from mcfast.envs.task import Task
from mcfast.learning.group import Pace, RunGroup, Snapshot, with_spare_row
from mcfast.learning.users_rules import UsersRule
from mcfast.sampling.alias_tables import alias_rows, per_task
from mcfast.sampling.starts import start_states
from mcfast.support.arrays import aligned
from mcfast.support.checks import Array
from mcfast.support.schedules import Decay, step_schedule
from mcfast.support.seeds import RunSeeds, Streams
from mcfast_kernels.base.callback import Bound, Callback
from mcfast_kernels.learn import rounds, simulated, tabular
from mcfast_kernels.learn.engine import NEVER, Engine, Queue, RoundSteps, Settings, StepSizes, World
from mcfast_kernels.learn.monte_carlo import FIRST_VISIT_LANES
from mcfast_kernels.learn.simulated import SimulatedLane
from mcfast_kernels.learn.temporal_difference import STEP_BY_STEP
from mcfast_kernels.play.simulator import Simulation
from mcfast_kernels.policy.agent import CLOCK, Legal
from mcfast_kernels.policy.greedy import EVEN, MIXED, Policy
from mcfast_kernels.policy.lanes import LANES, MAX_LANES
from mcfast_kernels.returns.tape import STEP
from mcfast_kernels.returns.update import Values, write_estimates

ROUND_PAIRS = 2**15  # the tables of a round's runs stay in the processor's second-level cache
FEWEST_LANES = 32
KNOWN_STEP_SIZES = 2**17
CALL_SECONDS = 0.02  # a kernel call that is shorter gets four times the budget
FIRST_BUDGET = 2**22  # steps times actions
USERS_FIRST_BUDGET = 2**10  # steps; a user's function may take any time


@per_task
def tabular_world(env: TabularMDP) -> World:
    model = env.model
    rows = alias_rows(model.first, model.probability, np.arange(len(model.next)))
    cells = aligned(len(rows.cells), tabular.OUTCOMES)
    cells["threshold"] = rows.cells["threshold"]
    for side, name in enumerate(["own", "alias"]):
        outcomes = rows.cells[name].astype(np.intp)
        cells["next"][:, side], cells["reward"][:, side] = (
            model.next[outcomes],
            model.reward[outcomes],
        )
    # A pair with no outcomes is given a cell all the same, in case a user's function made Q lie.
    spans = np.minimum(model.first[:-1], len(cells) - 1) << 32 | np.diff(model.first)
    spans = np.r_[spans, np.zeros(env.n_actions - 1, int)].astype(np.uint64)
    return World(spans, cells, bool(env.legal[env.live].all()), Callback())


def world_for(env: Task) -> World:
    """It has yet to get its callback."""
    if isinstance(env, TabularMDP):
        return tabular_world(env)
    return World(np.empty(0, np.uint64), np.empty(0, tabular.OUTCOMES), False, Callback())


def start_cells(env: Task, start: int | None, exploring: Array | None) -> Array:
    """As `Engine.starts`."""
    if exploring is None:
        states, chances = start_states(env, start)
        pairs = np.zeros_like(states)
    else:
        pairs, chances = np.flatnonzero(exploring), exploring[exploring > 0]
        states = pairs // env.n_actions
    return alias_rows(np.array([0, len(chances)]), chances, states << 32 | pairs).cells


def listed_actions(mask: Array) -> Legal:
    listed_first = np.argsort(~mask, axis=1, kind="stable").astype(np.uint32)
    return Legal(mask, listed_first.ravel(), mask.sum(axis=1, dtype=np.uint32))


def legal_actions(env: Task) -> Legal:
    mask = with_spare_row(env.legal)
    mask[-1, 0] = True
    return listed_actions(mask)


def padded_policy(table: Array) -> Policy:
    """In the kernels' form, with the spare row's one action."""
    padded = with_spare_row(table)
    padded[-1, 0] = 1
    policy = as_policy(padded)
    policy.best[(padded == 1 / padded.shape[1]).all(axis=1) & (policy.best == MIXED)] = EVEN
    return policy


def repeated(table: Array, runs: int) -> Array:
    """The table for each run, one after another."""
    return table[None].repeat(runs, axis=0).reshape(-1, *table.shape[1:])


def new_clocks(seeds: RunSeeds) -> Array:
    clocks = np.zeros(len(seeds), CLOCK)
    clocks["key"], clocks["improve_at"], clocks["refresh_at"] = seeds.keys(), NEVER, NEVER
    return clocks


def step_sizes(step_size: float | Decay | None) -> StepSizes:
    varies = isinstance(step_size, Decay)
    known = np.zeros(KNOWN_STEP_SIZES if varies else 1)
    return StepSizes(varies, step_schedule(step_size or 1.0), known, Callback())


def has_repeats(env: Task, visits: str) -> bool:
    """Whether an episode may come back to a state, in a visit that does not count."""
    acyclic = isinstance(env, TabularMDP) and env.graph.acyclic
    return visits == "first" and env.revisits and not acyclic


def round_settings(env: Task, limit: StepLimit, visits: str) -> dict[str, Any]:
    """The kernel's `Settings` for which steps a round plays, and which of them count."""
    steps = limit.steps or env.longest or MAX_CAP
    most_lanes = FIRST_VISIT_LANES if has_repeats(env, visits) else MAX_LANES
    lanes = min(
        max(2 ** (ROUND_PAIRS // env.legal.size).bit_length() // 2, FEWEST_LANES), most_lanes
    )
    return {
        "limit": steps,
        "cap": limit.played or steps,
        "counted": 1 if visits == "initial" else steps,
        "lanes": lanes if isinstance(env, TabularMDP) else 1,
    }


def new_queue(
    env: Task,
    settings: Settings,
    *,
    q_repeats: bool,
    v_repeats: bool = False,
    follows_updates: bool = False,
) -> Queue:
    """The flags say which of its tables are needed; see `Queue`."""
    shared = min(tabular.SHARED_STEPS, MAX_LANES * settings.cap)
    room = max(settings.cap, shared) + 64  # for a whole vector; untouched pages cost nothing
    marks, states, pairs = np.empty((3, room), np.uint32)
    return Queue(
        lanes=aligned(1, LANES),
        played=RoundSteps(marks, states, pairs, np.empty(room)),
        by_episode=np.empty(shared, np.uint32),
        clearances=np.empty(room),
        pair_seen=np.zeros((env.legal.size + 1) * q_repeats, np.uint64),
        state_seen=np.zeros((env.n_states + 1) * v_repeats, np.uint64),
        met_in=np.full((env.n_states + 1) * follows_updates, -1),
    )


def no_values() -> Values:
    return Values(np.empty(0), np.empty(0, np.int64), np.empty(0))


def estimates_of(values: Values, averages: bool) -> Array:
    estimates = np.empty(len(values.value))
    write_estimates(values, averages, estimates)
    return estimates


class EpisodeGroup(RunGroup):
    """Runs that the kernel takes through one episode after another.

    Attributes:
        env: The task, or a copy in which a simulator's legal actions are noted as they show.
    """

    def __init__(
        self, env: Task, seeds: RunSeeds, engine: Engine, bound: list[Bound], chosen_state: bool
    ) -> None:
        """`bound` are the engine's callbacks, which must live as long as it does."""
        self.env, self.seeds, self.agent, self.engine = env, seeds, engine.agent, engine
        self._bound, self._budget = bound, 1 + FIRST_BUDGET // env.n_actions
        if env.brings_code or any(isinstance(callback, UsersRule) for callback in bound):
            self._budget = USERS_FIRST_BUDGET
        self._streams: dict[int, Streams] = {}
        self._simulation: Simulation | None = None
        stepwise = isinstance(engine.update, STEP_BY_STEP)
        world: Any = simulated if isinstance(env, Simulator) else tabular
        context: Any = engine._replace(update=None)  # so that every update shares the world's code
        if isinstance(env, Simulator):
            context = self._sit_down(env, context, chosen_state)
        play = Bound(
            world.play_step if stepwise else world.play_whole, context, (0,), env.brings_code
        )
        self._bound.append(play)
        self.engine = engine._replace(world=engine.world._replace(play=play.callback))
        self._advance = Bound(rounds.advance, self.engine, (np.empty(0, np.int64), 0))

    def _sit_down(self, env: Simulator, engine: Engine, chosen_state: bool) -> SimulatedLane:
        """Give the engine a game of its own to play."""
        settings, rng = engine.settings, self.streams(0).take()
        self.agent.clocks["streams"] = 1
        self._simulation = env.new_simulation(settings.discount.gamma, settings.cap, chosen_state)
        env.warm_up(self._simulation, frozen_actor(as_table(self.agent.acting)), rng)
        return SimulatedLane(self._simulation, rng, np.empty(settings.cap, STEP), engine)

    @property
    def episodes(self) -> Array:
        return self.agent.clocks["episodes"]

    def streams(self, run: int) -> Streams:
        """For the run's next batch. Its clock keeps count of those that are used."""
        if run not in self._streams:
            self._streams[run] = Streams(self.seeds.sequence(run))
        self._streams[run].used = int(self.agent.clocks["streams"][run])
        return self._streams[run]

    def play_episodes(self, goals: Array, pace: Pace) -> bool:
        """Take each run to its own goal. False if the pace paused that."""
        played = int(self.episodes.sum())
        while True:
            began, before = time.monotonic(), played
            finished = self._call_kernel(goals)
            played = int(self.episodes.sum())
            pace.report(played - before)
            if finished or pace.should_pause():
                return finished
            if time.monotonic() - began < CALL_SECONDS:
                self._budget = min(4 * self._budget, NEVER // 4)

    def _call_kernel(self, goals: Array) -> bool:
        try:
            return self._advance(goals, self._budget)
        except Exception as error:
            for callback in self._bound:
                if isinstance(callback, UsersRule):
                    callback.blame(self.env, error)
            raise

    def trace(self, episodes: int) -> Iterator[tuple[Array, Array, bool]]:
        """Play a lone run on. Yields each episode's pairs and rewards, and whether it was cut."""
        engine, goals = self.engine, self.episodes.copy()
        played, lengths = engine.queue.played, engine.queue.lanes["length"][0]
        for _ in range(episodes):
            goals += 1
            self._call_kernel(goals)
            steps = min(lengths[0], engine.settings.cap)
            yield played.pairs[:steps].copy(), played.rewards[:steps].copy(), lengths[0] > steps

    @abc.abstractmethod
    def tables(self) -> dict[str, Any]:
        """The arrays, or named tuples of them, that learning changes."""

    def state(self) -> Snapshot:
        parts = self.tables()
        if self._simulation is not None:
            game, masks = self._simulation.game, self._simulation.masks
            parts |= {"game": game, "masks": masks, "legal": self.agent.legal}
        clocks = self.agent.clocks
        found = {f"clock.{name}": clocks[name] for name in CLOCK.names or ()}
        for name, array in _arrays_in("", parts):
            if array.size and array.flags.writeable:
                plain = array.view(np.uint8) if array.dtype.names else array
                found[name] = plain.reshape(len(clocks), -1)
        return found


def _arrays_in(path: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray):
        yield path[1:], value
    elif isinstance(value, dict) or hasattr(value, "_asdict"):
        for name, part in (value if isinstance(value, dict) else value._asdict()).items():
            yield from _arrays_in(f"{path}.{name}", part)
