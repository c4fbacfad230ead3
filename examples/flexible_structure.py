"""A flexible structure: a satellite's hub with a solar panel, pointed by a reaction wheel.

Two bending modes are modelled, with uncertain frequencies and damping. A norm-bounded block covers the higher ones.
How far does a disturbing torque turn the hub, and how much more uncertainty would the loop stand?
"""

import math

import control as ct

import iqc_control as iqc

s = iqc.tf("s")
J = iqc.Parameter(nominal=40, percent=10, name="J")  # kg m^2
w1 = iqc.Parameter(nominal=3, percent=15, name="w1")  # rad/s
w2 = iqc.Parameter(nominal=11, percent=10, name="w2")
zeta = iqc.Parameter(0.005, 0.02, limits=(0.001, math.inf), name="zeta")

modes = 0.012 / (s**2 + 2 * zeta * w1 * s + w1**2) + 0.004 / (s**2 + 2 * zeta * w2 * s + w2**2)
higher = 2e-4 * s**2 / (s**2 + 30 * s + 900) * iqc.Dynamics(1, name="higher modes")
structure = iqc.ss(1 / (J * s**2) + modes + higher, inputs="torque", outputs="angle")

pid = ct.tf([-40, -12, -1.5], [0.15, 1, 0], inputs="angle", outputs="command")  # N m/rad
wheel = iqc.Delay(0.03, name="delay", inputs="command", outputs="wheel")  # s
total = ct.summing_junction(["wheel", "disturbance"], "torque")
loop = iqc.interconnect([structure, pid, wheel, total], inputs="disturbance", outputs="angle")

print("The largest gain from the torque to the angle, in rad/(N m):", loop.gain(), sep="\n")
print("\nThe factor by which all uncertainty may grow:", loop.margin(), sep="\n")
