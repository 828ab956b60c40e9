"""The values of a policy on a large task with cycles."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mcfast.envs.tabular import TabularMDP
from mcfast.support.checks import Array
from mcfast_kernels.exact.bellman import relax
from mcfast_kernels.exact.elimination import endless_return

LONGEST_EPISODE = 1e13  # past this many steps on average, rounding swamps the chance of ending
SMALL = 4000  # states whose factors are affordable even if dense


def values(
    env: TabularMDP, table: Array, gamma: float, slot: Array, n: int, factorise: bool
) -> tuple[Array, "MarkovChain"]:
    """The values of the n states that `slot` numbers, and the system that gave them."""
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
    chain = MarkovChain(source[moves], target[moves], gamma * p[moves], leaving, factorise)
    v = chain.solve(np.bincount(source, p * reward, n))
    v[np.abs(v) < chain.noise(v)] = 0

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
    return v, chain


def _endless_loops(source: Array, target: Array, n: int) -> Array:
    """For each state, the number of the class that it can never leave, or -1."""
    graph = sparse.csr_array((np.ones(len(source)), (source, target)), shape=(n + 1, n + 1))
    _, label = csgraph.connected_components(graph, connection="strong")
    left = label[source[label[source] != label[target]]]
    return np.where(np.isin(label, left), -1, label)[:-1]


class MarkovChain:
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
        entries = source.astype(np.int32), target.astype(np.int32)
        self._moves = sparse.csr_array((p / self._diagonal[source], entries), (n, n))
        self._factors: Any = None
        self.factorised = self.direct = self._converged = False
        if factorise:
            self._factorise()

    def solve(self, rewards: Array) -> Array:
        """v for these expected rewards, by iterative refinement of rough solutions."""
        source, target, p = self._edges
        v, residual = np.zeros(len(rewards)), rewards
        for _ in range(8):
            step = self._roughly(residual / self._diagonal)
            v += step
            self._converged = np.abs(step).max() <= 1e-8 * np.abs(v).max()
            if self._converged:
                break
            # Differences of neighbours' values keep the digits that (I - P) v would cancel.
            flow = np.bincount(source, p * (v[target] - v[source]), len(v))
            residual = rewards + flow - self._leaving * v
        # Iteration is accurate only next to the largest value; factors get tiny ones right too.
        tiny = np.abs(v).min() < 1e-9 * np.abs(v).max()
        if self.factorised or (self._converged and not (tiny and self._thin.all())):
            return v
        self._factorise()
        return self.solve(rewards)

    def noise(self, v: Array) -> float:
        """The error of a solution, beyond rounding relative to each of its values."""
        return 0.0 if self.direct else 1e-14 * float(np.abs(v[np.isfinite(v)]).max(initial=0))

    @functools.cached_property
    def too_long(self) -> Array:
        """The states whose episodes last so long that their values cannot be trusted."""
        if self._leaving.min() > 1 / LONGEST_EPISODE:
            return np.zeros(len(self._leaving), bool)
        steps = self.solve(np.ones(len(self._leaving)))
        return ~((steps > 0) & (steps < LONGEST_EPISODE) & (self.direct or self._converged))

    def _guess(self, b: Array) -> Array:
        """The preconditioner: any factors' solution, and then a Gauss–Seidel sweep each way."""
        x = self._factors.solve(b) if self.factorised else np.zeros(len(b))
        relax(self._moves.indptr, self._moves.indices, self._moves.data, b, x)
        return x

    def _roughly(self, b: Array) -> Array:
        """x = b + P x, to about nine digits."""
        scale = np.abs(b).max()
        if self.direct or scale == 0:
            return self._factors.solve(b) if scale else b
        # Long episodes make the constant vector nearly singular, so it is solved for apart:
        # x = y + c, where c = Σy / Σleak and (I - P) c = c leak exactly.
        leak = self._leaving / self._diagonal
        share = leak / leak.sum()

        def apply(y: Array) -> Array:
            y = self._guess(y)
            return y - self._moves @ y + share * y.sum()

        y = _bicgstab(apply, b / scale, patience=500 if self.factorised else 15)
        if y is not None:
            y = self._guess(y)
            return scale * (y + y.sum() / leak.sum())
        if self.factorised:
            raise ValueError(
                "the exact values do not converge: episodes are too long for a task with so many "
                "connections; use a smaller gamma or a step limit"
            )
        self._factorise()
        return self._roughly(b)

    @functools.cached_property
    def _thin(self) -> Array:
        return _thin_states(self._moves)

    def _factorise(self) -> None:
        """Take LU factors of the part of the system among thin states; see `_thin_states`."""
        thin = self._thin | (len(self._thin) <= SMALL)
        keep = sparse.diags_array(thin.astype(float))
        matrix = sparse.eye_array(len(thin)) - keep @ self._moves @ keep
        self._factors = linalg.splu(matrix.tocsc(), diag_pivot_thresh=0, panel_size=4)
        self.factorised, self.direct = True, bool(thin.all())


def _bicgstab(apply: Callable[[Array], Array], b: Array, patience: int) -> Array | None:
    """Van der Vorst's BiCGSTAB; None once `patience` rounds pass without gaining a digit.

    SciPy's cannot give up early, and its sums depend on the number of BLAS threads.
    """

    def dot(x: Array, y: Array) -> Any:
        return np.einsum("i,i", x, y)

    x, r, p = np.zeros(len(b)), b.copy(), b.copy()
    shadow = np.random.default_rng(0).standard_normal(len(b))  # b itself breaks down if sparse
    rho, goal, record, waited = dot(shadow, r), 1e-18 * dot(b, b), np.inf, 0
    with np.errstate(all="ignore"):  # a breakdown gains no digit
        while waited < patience:
            along = apply(p)
            alpha = rho / dot(shadow, along)
            x += alpha * p
            r -= alpha * along
            if (error := dot(r, r)) <= goal:
                return x
            record, waited = (error, 0) if error < record / 100 else (record, waited + 1)
            t = apply(r)
            omega = dot(t, r) / dot(t, t)
            x += omega * r
            r -= omega * t
            if dot(r, r) <= goal:
                return x
            rho, before = dot(shadow, r), rho
            p -= omega * along
            p *= rho / before * alpha / omega
            p += r
    return None


def _thin_states(moves: Any) -> Array:
    """The states in breadth-first levels so narrow, or so like a tree, that LU stays sparse."""
    n = moves.shape[0]
    widest = 300 + 2 * np.sqrt(n)  # any flat grid is within this
    links = (moves + moves.T).tocsr()
    ordinary = sparse.diags_array(1.0 * (np.diff(links.indptr) < widest))
    links = ordinary @ links @ ordinary  # a hub, such as a restart, adds just a row and a column
    _, part = csgraph.connected_components(links, directed=False)
    roots = np.unique(part, return_index=True)[1]
    depth = csgraph.dijkstra(links, indices=roots, unweighted=True, min_only=True)
    _, level, width = np.unique(part * float(n) + depth, return_inverse=True, return_counts=True)
    cycles = np.bincount(np.maximum(*level[np.array(sparse.triu(links).coords)]), None, len(width))
    return (np.minimum(width, cycles - width) < widest)[level]
