"""The plain loop: what a good programmer would write first. Every speed is a ratio to it."""

import numba
import numpy as np
from numpy.typing import NDArray


@numba.njit
def _card() -> int:
    return min(np.random.randint(1, 14), 10)


@numba.njit(nogil=True)
def plain_loop(episodes: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """N(s,a) and the sums of returns for the book's Blackjack, sticking on 20, card by card."""
    counts, sums = np.zeros(400, np.int64), np.zeros(400)
    pairs = np.empty(32, np.int64)
    for _ in range(episodes):
        total, soft, cards = 0, False, 0
        while total < 12:
            card = _card()
            total, cards = total + card, cards + 1
            if card == 1 and total <= 11:
                total, soft = total + 10, True
        shown = _card()
        if cards == 2 and total == 21:
            continue
        steps = 0
        while total <= 21:
            hit = total < 20
            pairs[steps] = (((total - 12) * 10 + shown - 1) * 2 + soft) * 2 + hit
            steps += 1
            if not hit:
                break
            total += _card()
            if total > 21 and soft:
                total, soft = total - 10, False
        reward = -1.0
        if total <= 21:
            hard, ace, dealer = shown, shown == 1, 0
            while dealer < 17:
                card = _card()
                hard, ace = hard + card, ace or card == 1
                dealer = hard + 10 if ace and hard <= 11 else hard
            reward = 1.0 if dealer > 21 else float(np.sign(total - dealer))
        for step in range(steps):
            counts[pairs[step]] += 1
            sums[pairs[step]] += reward
    return counts.reshape(200, 2), sums.reshape(200, 2)
