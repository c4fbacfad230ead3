"""The pictures of the manual. Give a folder as the argument to write them there."""

import runpy
import sys
from pathlib import Path

import control as ct
import matplotlib.pyplot as plt
import numpy as np

import iqc_control as iqc

servo = runpy.run_path(str(Path(__file__).with_name("servo.py")))["gain"]
s, z = ct.tf("s"), ct.tf("z")
lure = iqc.Feedback(0.2 * z / (z**2 - 1.2 * z + 0.6), iqc.SlopeRestricted(0, 6), sign=-1).analyze()
oscillator = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(0.3, 0.6, name="c"), iqc.Parameter(1, 2, name="k")]))
lag = iqc.tf([iqc.Parameter(0.8, 1.2, name="k")], [iqc.Parameter(0.7, 1.3, name="T"), 1])
tracking = iqc.interconnect(iqc.ss(iqc.feedback(lag * (0.9 + 2 / s), 1), inputs="r", outputs="y"))
windup = iqc.Feedback(ct.ss([[0.5, 0], [1, 0]], [[1], [0]], [[-3, -1]], 0), iqc.Saturation(1))


def delayed(kp):
    """The sensitivity of a loop with a delay of up to 0.3."""
    G = ct.ss(ct.combine_tf([[-kp / (s + 1) ** 2, 1 / (s / 20 + 1)], [-kp / (s + 1) ** 2, 1]]))
    return iqc.Feedback(G, iqc.Delay(0.3)).gain()


def heavy_ball(step, momentum):
    return iqc.algorithms.heavy_ball(1, 10, step, momentum).rate(tol=1e-2, basis=iqc.Basis(lags=1))


tunings = {"step": np.linspace(0.035, 0.28, 8), "momentum": np.linspace(0, 0.75, 6)}
pictures = {
    "servo": lambda: iqc.plots.bound(servo),
    "bode": lambda: iqc.plots.bode(oscillator, dB=True, Hz=True, omega_limits=[0.02, 1]),
    "steps": lambda: iqc.plots.steps(tracking.step_info()),
    "h2": lambda: iqc.plots.bound(oscillator.h2()),
    "tightness": lambda: iqc.plots.tightness(servo),
    "multiplier": lambda: lure.certificate.multipliers[0].plot(),
    "nyquist": lambda: iqc.plots.nyquist(lure),
    "decay": lambda: iqc.plots.decay(iqc.algorithms.nesterov(1, 100).rate(), concede=0.01),
    "curve": lambda: iqc.plots.sweep(iqc.sweep(delayed, kp=range(1, 10))),
    "map": lambda: iqc.plots.sweep(iqc.sweep(heavy_ball, **tunings)),
    "region": lambda: iqc.plots.region(windup.region(), samples=6),
}
for name, draw in pictures.items():
    figure = draw().figure
    if len(sys.argv) > 1:
        Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
        figure.savefig(Path(sys.argv[1]) / f"{name}.png", dpi=150 if name == "servo" else 90)
    plt.close(figure)
