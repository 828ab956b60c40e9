"""The values of a policy on a large task with cycles."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mcfast.checks import Array
from mcfast.envs.tabular import TabularMDP
from mcfast_kernels.bellman import endless_return

LONGEST_EPISODE = 1e13  # past this many steps on average, rounding swamps the chance of ending


def values(
    env: TabularMDP, table: Array, gamma: float, slot: Array, n: int, factorise: bool
) -> tuple[Array, Array, float, bool]:
    """For the n states numbered by `slot`: v, where to trust it, its noise, and `factorise`."""
    model, pair = env.model, env.outcome_pair
    inside = slot[:-1] < n
    taken = np.flatnonzero(np.r_[((table > 0) & inside[:, None]).ravel(), False][pair])
    source, target = slot[pair[taken] // env.n_actions], slot[model.next[taken]]
    p, reward = table.ravel()[pair[taken]] * model.probability[taken], model.reward[taken]

    # Ending the episode at one state of each endless loop leaves there the return of a lap.
    loop = _endless_loops(source, target, n) if gamma == 1 else np.full(n, -1)
    labels, anchors = np.unique(loop, return_index=True)
    anchors = anchors[labels >= 0]
    stops = np.isin(target, np.r_[anchors, n])
    leaving = np.bincount(source, p * np.where(stops, 1, 1 - gamma), n)
    leaving[np.bincount(source, minlength=n) == 0] = 1
    moves = ~stops & (source != target)
    chain = Chain(source[moves], target[moves], gamma * p[moves], leaving, factorise)
    v = chain.solve(np.bincount(source, p * reward, n))
    noise = 0.0 if chain.direct else 1e-14 * float(np.abs(v).max())
    trusted = np.ones(n, bool)
    if gamma > 1 - 1 / LONGEST_EPISODE and chain.factorised:
        trusted = np.abs(chain.solve(np.ones(n))) < LONGEST_EPISODE

    sizes = np.bincount(source, p * np.abs(reward), n) * (loop >= 0)
    v[(loop >= 0) & ~np.isin(loop, loop[sizes > 0])] = 0
    anchors = anchors[np.isin(loop[anchors], loop[sizes > 0])]
    if len(anchors):
        ends = np.array(list(map(endless_return, v[anchors], chain.solve(sizes)[anchors])))
        for end in np.unique(ends):
            goals = np.isin(slot[:-1], anchors[np.isclose(ends, end, equal_nan=True)])
            reaches = env.graph.can_reach(table > 0, goals)[inside]
            with np.errstate(invalid="ignore"):  # inf - inf is rightly undefined
                v[reaches] += end
            trusted |= reaches
    return v, trusted, noise, chain.factorised


def _endless_loops(source: Array, target: Array, n: int) -> Array:
    """For each state, the number of the class that it can never leave, or -1."""
    graph = sparse.csr_array((np.ones(len(source)), (source, target)), shape=(n + 1, n + 1))
    _, label = csgraph.connected_components(graph, connection="strong")
    left = label[source[label[source] != label[target]]]
    return np.where(np.isin(label, left), -1, label)[:-1]


class Chain:
    """The system v = r + P v, from P's entries off the diagonal and each state's chance of ending.

    Iteration is quick where states mix, as in a random graph, and there LU factors would be
    dense. Chains and grids are the other way round. So iteration is tried first, and if it is
    slow, it is preconditioned with the factors of as much of the graph as is thin.
    """

    def __init__(
        self, source: Array, target: Array, p: Array, leaving: Array, factorise: bool
    ) -> None:
        n = len(leaving)
        self._edges, self._leaving = (source, target, p), leaving
        # The margin keeps the matrix regular after rounding; refinement takes it out again.
        self._diagonal = (leaving + np.bincount(source, p, n)) * (1 + 1e-15)
        self._moves = sparse.csr_array((p / self._diagonal[source], (source, target)), (n, n))
        self._matrix = sparse.eye_array(n, format="csr") - self._moves
        self._factors: Any = None
        self.factorised = self.direct = False
        if factorise:
            self._factorise()

    def solve(self, rewards: Array) -> Array:
        source, target, p = self._edges
        v, residual = np.zeros(len(rewards)), rewards
        for _ in range(8):
            step = self._roughly(residual / self._diagonal)
            v += step
            if np.abs(step).max() <= 1e-8 * np.abs(v).max():
                break
            # Differences of neighbours' values keep the digits that (I - P) v would cancel.
            flow = np.bincount(source, p * (v[target] - v[source]), len(v))
            residual = rewards + flow - self._leaving * v
        return v

    def _roughly(self, b: Array) -> Array:
        scale = np.abs(b).max()
        if self.direct or scale == 0:
            return self._factors.solve(b) if scale else b
        if not self.factorised:
            x, failed = self._iterate(linalg.bicgstab, b / scale, maxiter=80)
            if failed:
                self._factorise()
                return self._roughly(b)
            return x * scale
        inverse = linalg.LinearOperator(self._matrix.shape, self._factors.solve, dtype=float)
        x, failed = self._iterate(linalg.gcrotmk, b / scale, maxiter=300, m=15, k=5, M=inverse)
        if failed:
            raise ValueError(
                "the exact values do not converge: episodes are too long for a task with so many "
                "connections; use a smaller gamma or a step limit"
            )
        return x * scale

    def _iterate(self, method: Any, b: Array, **options: Any) -> tuple[Array, bool]:
        with np.errstate(all="ignore"):  # a breakdown shows in the residual
            x, _ = method(self._matrix, b, rtol=1e-9, **options)
            return x, not np.linalg.norm(self._matrix @ x - b) <= 1e-4 * np.linalg.norm(b)

    def _factorise(self) -> None:
        thin = _thin(self._moves)
        keep = sparse.diags_array(thin.astype(float))
        matrix = sparse.eye_array(len(thin)) - keep @ self._moves @ keep
        self._factors = linalg.splu(matrix.tocsc(), diag_pivot_thresh=0)
        self.factorised, self.direct = True, bool(thin.all())


def _thin(moves: Any) -> Array:
    """The states in breadth-first levels so narrow, or so like a tree, that LU stays sparse."""
    n = moves.shape[0]
    widest = 1000 + 2 * np.sqrt(n)
    links = (moves + moves.T).tocsr()
    ordinary = sparse.diags_array(1.0 * (np.diff(links.indptr) < widest))
    links = ordinary @ links @ ordinary  # a hub, such as a restart, adds just a row and a column
    _, part = csgraph.connected_components(links, directed=False)
    roots = np.unique(part, return_index=True)[1]
    depth = csgraph.dijkstra(links, indices=roots, unweighted=True, min_only=True)
    _, level, width = np.unique(part * float(n) + depth, return_inverse=True, return_counts=True)
    cycles = np.bincount(np.maximum(*level[np.array(sparse.triu(links).coords)]), None, len(width))
    return (np.minimum(width, cycles - width) < widest)[level]
