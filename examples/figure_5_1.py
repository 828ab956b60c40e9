"""Sutton & Barto's Figure 5.1: the values of sticking on 20, after few and many episodes."""

import mcfast as mc


def main(sizes=(10_000, 500_000)):
    env = mc.Blackjack()
    estimates = [mc.evaluate(env, lambda s: int(s[0] < 20), episodes=n, seed=0) for n in sizes]
    for estimate in estimates:
        estimate.plot().savefig(f"figure_5_1_{estimate.episodes}.png", dpi=80)
    return estimates


if __name__ == "__main__":
    print(*main(), sep="\n")
