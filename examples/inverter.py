"""A power converter under digital control: a grid inverter with an LCL filter and a PI loop on the grid current.

The grid's inductance is not known, and it moves the filter's resonance. The controller runs at 10 kHz, and its output
comes one sample late. Does the loop stay well damped, and how far may the inductance stray?
"""

import math

import control as ct

import iqc_control as iqc

Ts = 1e-4  # s
L1, C, R = 1.8e-3, 4e-6, 0.1  # the inverter's inductor in H, the capacitor in F, and each winding in ohm
Lg = iqc.Parameter(0.6e-3, 1.6e-3, limits=(0.2e-3, math.inf), name="Lg")  # the second inductor and the grid, H
Vdc = iqc.Parameter(nominal=400, percent=10, name="Vdc")  # the DC link, V

A = [[-R / L1, -1 / L1, 0], [1 / C, 0, -1 / C], [0, 1 / Lg, -R / Lg]]
lcl = iqc.ss(A, [Vdc / L1, 0, 0], [0, 0, 1], 0, inputs="duty", outputs="current", states=["i1", "vc", "ig"])
plant = ct.c2d(lcl, Ts)  # holds the exact zero-order hold of every member

z = ct.tf([1, 0], [1], Ts)
controller = ct.tf((5 + 0.12 * z / (z - 1)) / (400 * z), inputs="error", outputs="duty")
error = ct.summing_junction(["reference", "-current"], "error")
loop = iqc.interconnect([plant, controller, error], inputs="reference", outputs="error")

print("The peak of the sensitivity:", loop.gain(), sep="\n")
print("\nThe radius of the slowest pole:", loop.rate(), sep="\n")
print("\nThe factor by which the range of the inductance may grow:", loop.margin(of="Lg"), sep="\n")
