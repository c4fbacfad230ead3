"""A PI controller and a saturating actuator around an unstable plant, with and without anti-windup.

The plant is dx/dt = x + sat(u) + d, and the controller u = -4 x + z with dz/dt = -4 x + k (sat(u) - u). No actuator of
limit 1 can bring back |x| >= 1, so no global proof exists. The gain k stops the integrator z from winding up.
"""

import control as ct

import iqc_control as iqc


def pi_loop(k: float) -> iqc.Feedback:
    """The loop with the anti-windup gain k. Its states are (x, z), its inputs (sat(u), d) and its outputs (u, x)."""
    A = [[1, 0], [-4 + 4 * k, -k]]
    B = [[1, 1], [k, 0]]
    C = [[-4, 1], [1, 0]]
    return iqc.Feedback(ct.ss(A, B, C, 0), iqc.Saturation(1, name="actuator"))


if __name__ == "__main__":
    print(pi_loop(0).analyze().reason)
    for title, k in (("Without anti-windup", 0), ("With anti-windup", 2)):
        loop = pi_loop(k)
        print(f"\n{title}: how far may x start from 0, with the integrator empty?")
        print(loop.region(shape=[1, 0]))
        print("\nThe gain from d to x, for disturbances of energy up to 0.25:")
        print(loop.gain(energy=0.25))
