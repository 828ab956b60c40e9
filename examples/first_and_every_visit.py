"""After Singh & Sutton (1996): every-visit has the lower error at first, and first-visit later."""

import mcfast as mc


def main(runs=20_000, checkpoints=(1, 2, 3, 5, 10, 20, 50)):
    methods = {f"{rule}-visit": mc.Prediction([0], visits=rule) for rule in ("first", "every")}
    result = mc.study(
        mc.Loop(0.6),
        methods,
        runs=runs,
        episodes=checkpoints[-1],
        checkpoints=checkpoints,
        states=[0],
    )
    result.plot("mse").savefig("first_and_every_visit.png")
    return result


if __name__ == "__main__":
    print(main().errors().mse.squeeze().to_pandas().T)
