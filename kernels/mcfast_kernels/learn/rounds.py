"""Learning after every episode, for a group of runs.

One episode at a time, a processor spends its time on mispredicted branches. So a round plays an
episode in each of many lanes, step by step without branches, and then learns from them in order.

The lanes hold one episode of each of several runs, or else the next episodes of one run. In that
case the round speculates that learning will not change the policy where later lanes went. If it
does, those are thrown away and played again. Either way, an episode's random words depend only on
its run and its number, so the lanes change no result.
"""

from typing import Any

import numpy as np

from mcfast_kernels.base.alias import pick_cell
from mcfast_kernels.base.callback import call
from mcfast_kernels.base.eights import (
    EIGHT,
    HAS_EIGHTS,
    LOW_HALF,
    counting_from,
    gather,
    scale_down,
)
from mcfast_kernels.base.jit import Array, ByType, inline, kernel, u64
from mcfast_kernels.base.rng import GOLDEN, mix
from mcfast_kernels.base.simd import load, select, store
from mcfast_kernels.learn.engine import Engine, Interval, Settings
from mcfast_kernels.policy.agent import Agent, copy_target, improve_waiting, n_actions, n_rows
from mcfast_kernels.policy.lanes import FEW_LANES
from mcfast_kernels.returns.update import scheduled

FEWEST_RUNS = 12  # fewer go faster one by one, if they can speculate
CACHED_STEPS = 2**13  # a speculative round aims at no more


def play_and_learn(update: Any, engine: Engine, size: Any, speculating: bool) -> Any:
    """Go on from the starts of `size` lanes. Returns how many counted; 0 if they did not fit."""


updates = ByType(play_and_learn)


@inline
def seat(agent: Agent, lanes: Any, lane: Any, run: Any) -> None:
    clock, first_row = agent.clocks[run], run * n_rows(agent)
    shared = len(agent.acting.best) == len(agent.legal.counts)
    lanes.run[lane], lanes.key[lane] = run, clock.key
    lanes.first_row[lane], lanes.first_entry[lane] = first_row, first_row * n_actions(agent)
    lanes.first_acting_row[lane] = u64(0) if shared else first_row
    lanes.steps[lane], lanes.truncated[lane] = clock.steps, clock.truncated
    lanes.earned[lane] = clock.earned


@inline
def play(engine: Engine, depth: int) -> None:
    call(engine.world.play, (np.int64(depth),))


@inline
def note_cuts(lanes: Any) -> None:
    """The episodes that are still in the front have reached their cap."""
    for i in range(lanes.playing):
        lanes.length[lanes.lane[i]] += 1


@inline
def _after(interval: Interval, episodes: int) -> int:
    return episodes + max(interval.least, int(interval.share * episodes))


@inline
def keep_time(agent: Agent, settings: Settings, run: Any) -> None:
    """Improve a run's target, and refresh its behaviour, if either is due."""
    clock = agent.clocks[run]
    if clock.episodes >= clock.improve_at:
        improve_waiting(agent, run)
        clock.improve_at = _after(settings.batch, clock.episodes)
        clock.frozen_at = clock.episodes if settings.target_acts else clock.frozen_at
    if clock.episodes >= clock.refresh_at:
        copy_target(agent.target, agent.acting, agent.uncopied, run, run * n_rows(agent))
        clock.refresh_at, clock.frozen_at = _after(settings.refresh, clock.episodes), clock.episodes


@inline
def _number_episodes(lanes: Any, size: Any, first: int, speculating: bool) -> None:
    """Put the lanes in the front, each with its episode's first word."""
    lanes.playing, lanes.played = size, 0
    for i in range(u64(0), size, EIGHT):
        lane = counting_from(i)
        episode = (lane & u64(-speculating)) + first
        store(lanes.episode, i, episode)
        store(lanes.word, i, mix(load(lanes.key, i, 8) + episode * GOLDEN))
        store(lanes.lane, i, select(lane < size, lane, 0))
        store(lanes.g, i, lane & 0)
        store(lanes.length, i, (lane & 0) + 1)


@inline
def _draw_starts(cells: Array, lanes: Any) -> None:
    if not HAS_EIGHTS or lanes.playing < FEW_LANES:
        for i in range(lanes.playing):
            start = pick_cell(cells, lanes.word[i])
            lanes.state[i], lanes.pair[i] = start >> u64(32), start & LOW_HALF
        return
    for i in range(u64(0), lanes.playing, EIGHT):
        word = load(lanes.word, i, 8)
        threshold, own, alias, _ = gather(cells, scale_down(word, u64(len(cells))))
        starts = select(word * len(cells) < threshold, own, alias)
        store(lanes.state, i, starts >> u64(32))
        store(lanes.pair, i, starts & LOW_HALF)


@inline
def _set_exploration(lanes: Any, start: Any, stop: Any, exploration: float) -> None:
    threshold = u64(min(exploration, 1 - 2.0**-53) * 2.0**64)
    for i in range(start, stop):
        lanes.exploration[i], lanes.threshold[i] = exploration, threshold


@inline
def _book(lanes: Any, counted: Any, limit: int, speculating: bool) -> int:
    """Add the episodes that counted to their runs' totals. Returns the steps that they played."""
    played = 0
    if speculating:
        steps, truncated, earned = lanes.steps[0], lanes.truncated[0], lanes.earned[0]
        for i in range(counted):
            length = lanes.length[i]
            steps, truncated = steps + min(length, limit), truncated + (length > limit)
            earned, played = earned + lanes.g[i], played + length
        lanes.steps[0], lanes.truncated[0], lanes.earned[0] = steps, truncated, earned
        return played
    for i in range(counted):
        lanes.steps[i] += min(lanes.length[i], limit)
        lanes.truncated[i] += lanes.length[i] > limit
        lanes.earned[i] += lanes.g[i]
        played += lanes.length[i]
    return played


@inline
def _next_runs(clocks: Array, goals: Array, run: int, most: int) -> tuple[int, int]:
    """The first run from `run` on that is short of its goal, and how many can go along with it."""
    while run < len(clocks) and clocks[run].episodes >= goals[run]:
        run += 1
    stop = run
    while stop < min(run + most, len(clocks)):
        if clocks[stop].episodes != clocks[run].episodes or goals[stop] != goals[run]:
            break
        stop += 1
    return run, stop - run


@kernel
def advance(engine: Engine, goals: Array, budget: int) -> bool:
    """Take each run to its goal in episodes. False if it stopped after about `budget` steps."""
    agent, settings = engine.agent, engine.settings
    lanes = engine.queue.lanes[0]
    decays_each_episode = (
        settings.exploration.power > 0 and settings.target_acts and not agent.waits
    )
    run, most, window = 0, settings.lanes, 1.0 * FEWEST_RUNS
    while True:
        run, runs = _next_runs(agent.clocks, goals, run, most)
        if runs == 0 or budget <= 0:
            return runs == 0
        clock = agent.clocks[run]
        speculating = settings.speculates and (
            runs < FEWEST_RUNS or clock.episodes >= settings.alone_from
        )
        runs = 1 if speculating else runs
        seated = u64(settings.lanes if speculating else runs)
        for i in range(seated):
            seat(agent, lanes, i, u64(run) + i * u64(not speculating))
        _set_exploration(lanes, u64(0), seated, scheduled(settings.exploration, clock.frozen_at))
        episodes, stop = clock.episodes, min(goals[run], clock.improve_at, clock.refresh_at)
        while episodes < stop and budget > 0:
            size = u64(min(int(window), settings.lanes, stop - episodes) if speculating else runs)
            _number_episodes(lanes, size, episodes, speculating)
            alike = u64(1) if speculating else size
            for i in range(u64(0), size * u64(decays_each_episode), alike):
                exploration = scheduled(settings.exploration, lanes.episode[i])
                _set_exploration(lanes, i, i + alike, exploration)
            if engine.start_function.code:
                call(engine.start_function, (lanes,))
            else:
                _draw_starts(engine.starts, lanes)
            counted = u64(play_and_learn(engine.update, engine, size, speculating))
            if counted == 0 and not speculating:  # the episodes are too long to share the queue
                most = runs // 2
                break
            played = _book(lanes, counted, settings.limit, speculating)
            episodes, budget = episodes + (np.int64(counted) if speculating else 1), budget - played
            if counted == size and played < CACHED_STEPS:
                window = min(1.1 * window, settings.lanes)
            else:
                window = max(1.0, 0.4 * (window + counted))
        for i in range(u64(runs)):
            clock = agent.clocks[u64(run) + i]
            clock.episodes, clock.steps = episodes, lanes.steps[i]
            clock.truncated, clock.earned = lanes.truncated[i], lanes.earned[i]
            keep_time(agent, settings, u64(run) + i)
