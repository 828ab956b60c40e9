"""Error falls as 1/√n from a thousand episodes to 10^15, with tables drawn in aggregate."""

import mcfast as mc


def main(runs=1_000):
    method = mc.Prediction(lambda s: int(s[0] < 20), sampler="aggregate")
    result = mc.study(mc.Blackjack(), {"stick on 20": method}, runs=runs, episodes=1e15)
    result.plot("v_rmse").savefig("twelve_decades.png")
    return result


if __name__ == "__main__":
    print(main().rate("v_rmse", since=1e4).to_pandas())
