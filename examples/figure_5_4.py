"""Sutton & Barto's Figure 5.4: ordinary importance sampling with infinite variance."""

import mcfast as mc


def main(runs=10, episodes=1e8):
    methods = {
        weighting: mc.Prediction([0], behavior="uniform", weighting=weighting)
        for weighting in ("ordinary", "weighted")
    }
    env = mc.InfiniteVariance()
    result = mc.study(env, methods, runs=runs, episodes=episodes, checkpoints=30, states=[0])
    figure = result.plot("v", kind="traces", methods=["ordinary"], runs=runs)
    figure.axes[0].set_ylim(0, 3)
    figure.savefig("figure_5_4.png")
    return result


if __name__ == "__main__":
    print(main())
