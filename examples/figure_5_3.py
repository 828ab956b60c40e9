"""Sutton & Barto's Figure 5.3: ordinary and weighted importance sampling of one Blackjack state."""

import matplotlib.pyplot as plt

import mcfast as mc

STATE = (13, 2, True)
ORDINARY_MSE = 10.156213  # exact, after one episode


def main(runs=10_000, episodes=10_000):
    methods = {
        weighting: mc.Prediction(lambda s: int(s[0] < 20), behavior="uniform", weighting=weighting)
        for weighting in ("ordinary", "weighted")
    }
    # As in the book, an estimate is 0 until some episode has weight.
    result = mc.study(
        mc.Blackjack(),
        methods,
        runs=runs,
        episodes=episodes,
        start=STATE,
        states=[STATE],
        unvisited=0,
    )
    figure, axes = plt.subplots(figsize=(6, 4.2), layout="constrained")
    result.plot("mse", ax=axes, title=f"Off-policy estimates of one state, {runs:,} runs")
    axes.plot(result.checkpoints, ORDINARY_MSE / result.checkpoints, "k+", label="ordinary, exact")
    axes.legend(frameon=False)
    figure.savefig("figure_5_3.png")
    return result


if __name__ == "__main__":
    print(main())
