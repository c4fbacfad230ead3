"""The pictures of the manual. Give a folder as the argument to write them there."""

import runpy
import sys
from pathlib import Path

import control as ct
import matplotlib.pyplot as plt
import numpy as np

import iqc_control as iqc

servo = runpy.run_path(str(Path(__file__).with_name("servo.py")))["gain"]
lure = iqc.Feedback(ct.tf([1, 0], [1, -1.8, 0.81], True) * 0.1, iqc.SlopeRestricted(0, 8), sign=-1).analyze()


def heavy_ball(step, momentum):
    return iqc.algorithms.heavy_ball(1, 10, step, momentum).rate(tol=1e-2)


def descent(step):
    return iqc.algorithms.gradient_descent(1, 10, step, relative_error=0.2).rate(tol=1e-2)


pictures = {
    "servo": lambda: iqc.plots.bound(servo),
    "tightness": lambda: iqc.plots.tightness(servo),
    "multiplier": lambda: lure.certificate.multipliers[0].plot(),
    "nyquist": lambda: iqc.plots.nyquist(lure),
    "decay": lambda: iqc.plots.decay(iqc.algorithms.nesterov(1, 100).rate()),
    "curve": lambda: iqc.plots.sweep(iqc.sweep(descent, step=np.linspace(0.02, 0.2, 10))),
    "map": lambda: iqc.plots.sweep(
        iqc.sweep(heavy_ball, step=np.linspace(0.04, 0.32, 8), momentum=np.linspace(0, 0.75, 6))
    ),
}
for name, draw in pictures.items():
    figure = draw().figure
    if len(sys.argv) > 1:
        Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
        figure.savefig(Path(sys.argv[1]) / f"{name}.png", dpi=110)
    plt.close(figure)
