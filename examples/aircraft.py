"""A design review of a yaw damper and a bank-angle hold, from the equations to a page of margins and plots.

The lateral dynamics are those of a large jet transport in cruise, with derivatives of the size that textbooks give. The
tolerances and the gains were chosen for this example. Give a file's name as the argument to save the figure.
"""

import sys

import control as ct
import matplotlib.pyplot as plt

import iqc_control as iqc

s = ct.tf("s")
q = iqc.Parameter(nominal=1, percent=15, name="q")  # the dynamic pressure, relative to cruise
N_beta = iqc.Parameter(nominal=0.6, percent=20, name="N_beta")  # weathercock stability
L_beta = iqc.Parameter(nominal=-3.05, percent=20, name="L_beta")  # dihedral effect
L_p = iqc.Parameter(nominal=-0.465, percent=25, name="L_p")  # roll damping

A = [
    [-0.056, -0.997, 0.080, 0.0415],
    [N_beta, -0.115, -0.032, 0],
    [L_beta, 0.388, L_p, 0],
    [0, 0.080, 1, 0],
]
B = [[0.0073, 0], [-0.475 * q, 0.008 * q], [0.153 * q, 0.143 * q], [0, 0]]
C = [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
airframe = iqc.ss(A, B, C, 0, states=["beta", "r", "p", "phi"], inputs=["dr", "da"], outputs=["r", "p", "phi"])


def servo(command, surface):
    """A lag that is known to 5% at low frequencies, and not at all above 30 rad/s."""
    error = (s + 1.5) / (0.5 * s + 30) * iqc.Dynamics(1, name=f"{command} servo")
    return iqc.ss(15 / (s + 15) * (1 + error), inputs=command, outputs=surface)


parts = [
    airframe,
    servo("rudder", "dr"),
    servo("aileron", "da"),
    ct.tf(2.5 * s / (s + 0.2), inputs="r", outputs="rudder"),  # washed out, so that it allows a steady turn
    ct.summing_junction(["bank", "-phi"], "error"),
    ct.ss([], [], [], [[10, -14]], inputs=["error", "p"], outputs="aileron"),
]
loop = iqc.interconnect(parts, inputs="bank", outputs="error")

for surface in ("rudder", "aileron"):
    print(loop.stability_margins(surface), end="\n\n")
both = loop.disk_margin(["rudder", "aileron"])
print(both, end="\n\n")
print(loop.gain(band=(0, 0.1)), end="\n\n")
print(loop.margin(gain=2))

figure, axes = plt.subplots(3, 2, figsize=(12, 13), layout="constrained")
iqc.plots.mu(loop, ax=axes[0, 0])
iqc.plots.bode(loop, ax=axes[0, 1], dB=True, omega_limits=[0.01, 30], samples=15, title="Sensitivity of the bank angle")
iqc.plots.disk(loop, at="rudder", ax=axes[1, 0], samples=15)
iqc.plots.disk(both, ax=axes[1, 1], samples=10)
iqc.plots.steps(loop, outputs="phi", ax=axes[2, 0], samples=15, title="A step of the bank command")
iqc.plots.costs(both, ax=axes[2, 1])
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=80)
