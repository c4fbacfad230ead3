"""An unstable plant is controlled over a link that drops packets, through an actuator that is off by up to 20%.

When a packet is lost the actuator gets zero. How fast does the loop converge in mean square, and what do bursts cost?
"""

import control as ct
import numpy as np

import iqc_control as iqc

A, B, K = np.array([[1.05, 0.1], [0, 0.95]]), np.array([[0], [0.1]]), np.array([[8, 5]])
lost, received = ct.ss(A, 0 * B, 0 * K, 0, dt=0.1), ct.ss(A, B, -K, 0, dt=0.1)
actuator = iqc.SlopeRestricted(0.8, 1.2, name="actuator")

print(iqc.JumpSystem([lost, received], actuator, probabilities=[0.3, 0.7]).rate())

print("\nThe proven rate, and in brackets that of the worst linear actuator")
print(f"{'share lost':12}{'independent':>22}{'bursts of 5':>22}{'bursts of 10':>22}")
for share in (0.1, 0.3, 0.5, 0.7):
    cells = []
    for length in (1 / (1 - share), 5, 10):  # the mean number of losses in a row
        fails = share / (1 - share) / length
        transition = [[1 - 1 / length, 1 / length], [fails, 1 - fails]]
        result = iqc.JumpSystem([lost, received], actuator, transition=transition).rate()
        cells.append(f"{result.bound:.4f} ({result.attained:.4f})" if result else f"none ({result.attained:.4f})")
    print(f"{share:<12}" + "".join(f"{cell:>22}" for cell in cells))
