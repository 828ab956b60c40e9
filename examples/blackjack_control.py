"""Four ways to explore Blackjack: exploring starts, ε-greedy, UCB and off-policy control."""

import mcfast as mc


def main(runs=20, episodes=5e7):
    methods = {
        "exploring starts": mc.ExploringStarts(),
        "ε-greedy, ε = 0.1": mc.EpsilonGreedy(0.1),
        "UCB": mc.UCB(),
        "off-policy": mc.OffPolicy(),
    }
    result = mc.study(mc.Blackjack(), methods, runs=runs, episodes=episodes)
    result.plot().savefig("blackjack_control.png", dpi=80)
    return result


if __name__ == "__main__":
    print(main())
