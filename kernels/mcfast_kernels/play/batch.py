"""A batch: some episodes of a frozen policy, and the sums that a learner needs of them."""

from typing import NamedTuple

import numpy as np

from mcfast_kernels.base.jit import Array

BATCH_TOTALS = np.dtype(
    [
        ("run", np.int64),
        ("episodes", np.int64),
        ("streams", np.int64),  # how many the run has used; a player counts on
        ("played", np.bool_),  # whether the rest, and the sums, wait to be learned from
        ("steps", np.int64),
        ("truncated", np.int64),
        ("earned", np.float64),
    ],
    align=True,
)


class Batch(NamedTuple):
    """What a learner and a sampler hand each other. Tables have an entry for each pair."""

    acting: Array  # b(a|s)
    target: Array  # π(a|s); empty unless returns are weighted
    key: Array  # of the run's random streams
    counts: Array  # int64: N
    returns: Array  # Σ wG
    weights: Array  # Σ w
    totals: Array  # BATCH_TOTALS (1)
