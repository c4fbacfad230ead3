"""A multivariable process: a distillation column under two PI loops, with four dead times and uncertain valves.

The column is that of Wood and Berry, "Terminal composition control of a binary distillation column" (1973), and the
gains are those of Luyben, "Simple method for tuning SISO controllers in multivariable systems" (1986). Time is in
minutes. Each valve is off by up to 10% at low frequencies, and by 200% at high ones.
"""

import control as ct
import numpy as np

import iqc_control as iqc

s = iqc.tf("s")


def lag(gain, time_constant, dead_time, name):
    """A first-order lag with a known dead time, which is not approximated."""
    return gain / (time_constant * s + 1) * iqc.Delay(dead_time, min=dead_time, name=name)


top = [lag(12.8, 16.7, 1, "T11"), lag(-18.9, 21, 3, "T12")]
bottom = [lag(6.6, 10.9, 7, "T21"), lag(-19.4, 14.4, 3, "T22")]
errors = ct.append(iqc.Dynamics(1, name="reflux"), iqc.Dynamics(1, name="steam"))
valves = np.eye(2) + (s + 0.1) / (0.5 * s + 1) * errors
column = iqc.ss(iqc.ss([top, bottom]) * valves, inputs=["u[0]", "u[1]"], outputs=["top", "bottom"])

parts = [
    column,
    ct.tf(0.375 * (1 + 1 / (8.29 * s)), inputs="top_error", outputs="u[0]"),
    ct.tf(-0.075 * (1 + 1 / (23.6 * s)), inputs="bottom_error", outputs="u[1]"),
    ct.summing_junction(["top_setpoint", "-top"], "top_error"),
    ct.summing_junction(["bottom_setpoint", "-bottom"], "bottom_error"),
]
loop = iqc.interconnect(parts, inputs=["top_setpoint", "bottom_setpoint"], outputs=["top_error", "bottom_error"])

print("The peak of the sensitivity:", loop.gain(), sep="\n")
coupling = loop.gain(inputs="top_setpoint", outputs="bottom")
print("\nHow much one setpoint disturbs the other product:", coupling, sep="\n")
print("\nThe factor by which the valves' errors may grow:", loop.margin(), sep="\n")
