"""A two-mass servo in SI units: from its equations to a proven bound on the load angle per unit of load torque."""

import control as ct

import iqc_control as iqc

JL = iqc.Parameter(6.4e-4, 9.6e-4, name="JL")  # load inertia, kg m^2
k = iqc.Parameter(21, 39, name="k")  # shaft stiffness, N m/rad
Jm, c, bm, bL = 2e-4, 0.015, 1e-3, 2e-3  # motor inertia, shaft damping, motor and load friction

A = [  # states: motor angle and speed, load angle and speed
    [0, 1, 0, 0],
    [-k / Jm, -(c + bm) / Jm, k / Jm, c / Jm],
    [0, 0, 0, 1],
    [k / JL, c / JL, -k / JL, -(c + bL) / JL],
]
B = [[0, 0], [1 / Jm, 0], [0, 0], [0, 1 / JL]]
plant = iqc.ss(A, B, [[1, 0, 0, 0], [0, 0, 1, 0]], 0, inputs=["torque", "d"], outputs=["motor", "load"])
s = ct.tf("s")
controller = ct.tf(-(1 + 0.04 * s / (0.006 * s + 1)), inputs="y", outputs="u")
sensor = iqc.Delay(0.008, name="tau", inputs="motor", outputs="y")
actuator = iqc.SlopeRestricted(0.5, 1, odd=True, name="sat", inputs="u", outputs="torque")
loop = iqc.interconnect([plant, sensor, controller, actuator], inputs="d", outputs="load")

print(gain := loop.gain())
print(margin := loop.margin(of=["JL", "k", "tau"]))
