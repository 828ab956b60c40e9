"""Sutton & Barto's Figure 5.2: Blackjack's optimal policy and values, by exploring starts."""

import mcfast as mc


def main(episodes=2e9):
    run = mc.control(mc.Blackjack(), mc.ExploringStarts(), episodes=episodes, seed=0)
    run.plot().savefig("figure_5_2.png", dpi=80)
    return run


if __name__ == "__main__":
    print(main())
