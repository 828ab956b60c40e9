"""From a user's seed to numbered, independent random streams."""

import dataclasses
import functools
import numbers
import secrets

import numpy as np

from mcfast.support.checks import Array
from mcfast_kernels.base import rng

Seed = int | np.random.SeedSequence
SeedLike = Seed | np.random.Generator | None
KEY_WORDS = 3  # in the key of a set of streams
SEED_BITS = 53  # survives JSON readers that hold numbers as floats


def resolve_seed(seed: SeedLike) -> Seed:
    """The seed to record: passing it again repeats the call."""
    if seed is None:
        return secrets.randbits(SEED_BITS)
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**SEED_BITS))
    if isinstance(seed, np.random.SeedSequence):
        return seed
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
        raise TypeError(f"seed must be an int, a SeedSequence or a Generator, not {seed!r}")
    if seed < 0:
        raise ValueError(f"seed must not be negative, but is {seed}")
    return int(seed)


class Streams:
    """Hands out a seed's streams in order. Tying work to them makes it repeatable."""

    def __init__(self, seed: Seed, used: int = 0) -> None:
        sequence = np.random.SeedSequence(seed) if isinstance(seed, int) else seed
        self.seed, self.used = seed, used
        self.key = sequence.generate_state(KEY_WORDS, np.uint64)

    @classmethod
    def of_key(cls, key: Array, used: int) -> "Streams":
        """Those of a key that a kernel made, which have no `seed`."""
        streams = cls.__new__(cls)
        streams.key, streams.used = key, used
        return streams

    def take(self) -> rng.Random:
        """A generator at the start of the next stream."""
        state = np.empty(rng.STATE_WORDS, np.uint64)
        rng.seed(state, self.key, self.used)
        self.used += 1
        return rng.Random(state)


@dataclasses.dataclass(frozen=True, eq=False)
class RunSeeds:
    """The seeds of some runs: these children of `parent`. The child -1 is the parent itself."""

    parent: Seed
    children: Array

    @classmethod
    def of(cls, seed: Seed) -> "RunSeeds":
        """For one run, which is the same as in a study if the seed is a child of the study's."""
        if isinstance(seed, int) or not seed.spawn_key or seed.spawn_key[-1] >= 2**62:
            return cls(seed, np.array([-1]))
        return cls(_relative(seed, seed.spawn_key[:-1]), np.array(seed.spawn_key[-1:]))

    def __len__(self) -> int:
        return len(self.children)

    def only(self, i: int) -> "RunSeeds":
        return RunSeeds(self.parent, self.children[i : i + 1])

    def sequence(self, i: int) -> np.random.SeedSequence:
        child = int(self.children[i])
        key = () if isinstance(self.parent, int) else self.parent.spawn_key
        return _relative(self.parent, key if child < 0 else (*key, child))

    def keys(self) -> Array:
        """A random word for each run. A SeedSequence each would cost more than a short run does."""
        sequence = self.parent
        if isinstance(sequence, int):
            sequence = np.random.SeedSequence(sequence)
        words = np.empty(len(self), np.uint64)
        rng.split(sequence.generate_state(4, np.uint64)[-1], self.children, words)
        return words


def _relative(seed: Seed, spawn_key: tuple[int, ...]) -> np.random.SeedSequence:
    if isinstance(seed, int):
        return np.random.SeedSequence(seed, spawn_key=spawn_key)
    return np.random.SeedSequence(seed.entropy, spawn_key=spawn_key, pool_size=seed.pool_size)


def pilot_stream() -> rng.Random:
    """The same stream every time, for trials that no estimate counts."""
    return rng.Random(_pilot().state.copy())


@functools.cache
def _pilot() -> rng.Random:
    return Streams(0, used=2**40).take()
