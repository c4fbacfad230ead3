"""Table 4.1 of the thesis: proven rates of Nesterov's method, by the hard test and by the soft one."""

import math

import control as ct
import numpy as np

import iqc_control as iqc

SWAP = [[0, 1], [1, 0]]


def shifted_nesterov(ratio):
    """The method with m = 1 moved into G (thesis 4.30), for a gradient whose remaining slopes are in [0, L - m].

    Its states are x and the scaled difference (x - x_prev) sqrt(L / m).
    """
    step, root = 1 / ratio, math.sqrt(ratio)
    momentum = (root - 1) / (root + 1)
    C = np.array([[1, momentum / root]])
    B = -step * np.array([[1], [root]])
    return ct.ss(np.array([[1, momentum / root], [0, momentum]]) + B @ C, B, C, 0, True)


def soft_iqcs(slope):
    """The sector IQC and the forward off-by-one IQC of Lemma 17. Both hold at every rate."""
    sector = iqc.Multiplier.from_factors([[slope, -1], [0, 1]], SWAP, 1, hard=True, rho=0)
    forward = ct.ss(np.zeros((2, 2)), [[slope, -1], [0, 1]], np.eye(2), [[0, 0], [0, -1]], True)
    return iqc.Constraint(sector, iqc.Multiplier.from_factors(forward, SWAP, 1, rho=0))


def column(ratio):
    G = shifted_nesterov(ratio)
    hard = iqc.Feedback(G, iqc.Gradient(0, ratio - 1)).rate("rho-hard", basis=iqc.Basis(lags=1, anticausal=False))
    soft = iqc.Feedback(G, soft_iqcs(ratio - 1))
    return {
        "rho-hard IQCs": hard.bound,
        "soft IQCs, P of any sign": soft.rate("soft").bound,
        "soft IQCs, P > 0": soft.rate("soft-positive").bound,
        "sqrt(1 - sqrt(m/L))": math.sqrt(1 - ratio**-0.5),
        "1 - sqrt(m/L)": 1 - ratio**-0.5,
    }


if __name__ == "__main__":
    columns = {ratio: column(ratio) for ratio in (5, 10, 100, 500, 1000, 10000)}
    print(f"{'L/m':26}" + "".join(f"{ratio:>8}" for ratio in columns))
    for row in columns[5]:
        rates = (values[row] for values in columns.values())
        print(f"{row:26}" + "".join(f"{'-':>8}" if rate is None else f"{rate:8.4f}" for rate in rates))
