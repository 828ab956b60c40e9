"""What batches cost in learning: "auto" against improving after every episode, and a fixed size."""

import mcfast as mc


def main(runs=100, episodes=1e7):
    methods = mc.grid(mc.ExploringStarts, batch=[1, "auto", 100_000])
    result = mc.study(mc.Blackjack(), methods, runs=runs, episodes=episodes)
    result.plot().savefig("batch_sizes.png", dpi=80)
    return result


if __name__ == "__main__":
    print(main())
