"""Ten plants from ten fields, typed from their equations, each under a state feedback designed for its nominal.

The equations are the textbook ones. The numbers and tolerances were chosen for this project.
"""

from collections.abc import Callable
from typing import NamedTuple

import control as ct
import numpy as np

import iqc_control as iqc

MODELS = {}


class Model(NamedTuple):
    """`equations` gives the rows [A, b_u, b_d] and the output row. A parameter is a (nominal, percent)."""

    equations: Callable
    parameters: dict
    effort: float  # the weight of the input in the LQR design, beside 1 on the output
    dt: float = 0
    actuator: Callable | None = None

    def plant(self, library, values):
        rows, output = self.equations(**values)
        n = len(rows)
        A, B = [row[:n] for row in rows], [row[n:] for row in rows]
        system = library.ss(A, B, [*np.eye(n).tolist(), output], np.zeros((n + 1, 2)))
        return ct.c2d(system, self.dt, "tustin") if self.dt else system

    def gains(self):
        P = self.plant(ct, {name: nominal for name, (nominal, _) in self.parameters.items()})
        design = ct.dlqr if self.dt else ct.lqr
        K = design(P.A, P.B[:, :1], P.C[-1:].T @ P.C[-1:], self.effort)[0]
        return K @ np.linalg.inv(P.C[:-1] - P.D[:-1, :1] @ K)

    def loop(self):
        values = {name: iqc.Parameter(nominal=x, percent=p, name=name) for name, (x, p) in self.parameters.items()}
        K = self.gains()
        states = [f"x{i}" for i in range(K.shape[1])]
        parts = [
            iqc.ss(self.plant(iqc, values), inputs=["u", "d"], outputs=[*states, "e"]),
            ct.ss([], [], [], -K, inputs=states, outputs="command" if self.actuator else "u", dt=None),
        ]
        parts += [self.actuator(name="actuator", inputs="command", outputs="u")] if self.actuator else []
        return iqc.interconnect(parts, inputs="d", outputs="e")

    def members(self, rng, count):
        """Random members with an ideal actuator, made by python-control alone."""
        K = np.pad(self.gains(), ((0, 1), (0, 1)))
        for _ in range(count):
            values = {name: x * (1 + p / 100 * rng.uniform(-1, 1)) for name, (x, p) in self.parameters.items()}
            P = self.plant(ct, values)
            yield P.feedback(K)[P.noutputs - 1, 1]


def model(effort, dt=0, actuator=None, **parameters):
    def register(equations):
        MODELS[equations.__name__.replace("_", " ")] = Model(equations, parameters, effort, dt, actuator)

    return register


def delay(longest):
    return lambda **names: iqc.Delay(longest, **names)


def saturation(least):
    """Up to the amplitude at which its gain has fallen to `least`."""
    return lambda **names: iqc.SlopeRestricted(least, 1, odd=True, **names)


@model(1e-10, ms=(320, 25), mw=(45, 10), ks=(22e3, 15), kt=(19e4, 25), c=(1200, 40), lag=(0.02, 20))
def active_suspension(ms, mw, ks, kt, c, lag):
    """Suspension travel, body speed, tyre deflection, wheel speed, force. From road speed to travel."""
    return [
        [0, 1, 0, -1, 0, 0, 0],
        [-ks / ms, -c / ms, 0, c / ms, 1 / ms, 0, 0],
        [0, 0, 0, 1, 0, 0, -1],
        [ks / mw, c / mw, -kt / mw, -c / mw, -1 / mw, 0, 0],
        [0, 0, 0, 0, -1 / lag, 1 / lag, 0],
    ], [1, 0, 0, 0, 0]


@model(1e-3, M=(1.0, 20), m=(0.25, 30), length=(0.5, 20), b=(0.2, 60))
def inverted_pendulum(M, m, length, b):
    """Cart position and speed, angle and its rate. From a push on the cart to its position."""
    return [
        [0, 1, 0, 0, 0, 0],
        [0, -b / M, -9.81 * m / M, 0, 1 / M, 1 / M],
        [0, 0, 0, 1, 0, 0],
        [0, b / (M * length), 9.81 * (M + m) / (M * length), 0, -1 / (M * length), -1 / (M * length)],
    ], [1, 0, 0, 0]


@model(1e-8, m=(0.05, 15), gap=(0.01, 15), current=(0.8, 10), L=(0.04, 20), R=(3.0, 25))
def magnetic_levitation(m, gap, current, L, R):
    """Gap, speed, current. From a force to the gap."""
    return [
        [0, 1, 0, 0, 0],
        [2 * 9.81 / gap, 0, -2 * 9.81 / current, 0, 1 / m],
        [0, 0, -R / L, 1 / L, 0],
    ], [1, 0, 0]


@model(
    2e-2,
    H1=(5, 30), H2=(4, 30), D=(1, 50), R1=(0.05, 10), R2=(0.06, 10), Tg=(0.2, 20), Tt1=(0.5, 20), Tt2=(0.6, 20),
    tie=(2, 30),
)  # fmt: skip
def two_area_grid(H1, H2, D, R1, R2, Tg, Tt1, Tt2, tie):
    """Frequency, turbine and governor of each area, and the tie line. From a load step to the first frequency."""
    return [
        [-D / (2 * H1), 1 / (2 * H1), 0, 0, 0, 0, -1 / (2 * H1), 0, -1 / (2 * H1)],
        [0, -1 / Tt1, 1 / Tt1, 0, 0, 0, 0, 0, 0],
        [-1 / (R1 * Tg), 0, -1 / Tg, 0, 0, 0, 0, 1 / Tg, 0],
        [0, 0, 0, -D / (2 * H2), 1 / (2 * H2), 0, 1 / (2 * H2), 0, 0],
        [0, 0, 0, 0, -1 / Tt2, 1 / Tt2, 0, 0, 0],
        [0, 0, 0, -1 / (R2 * Tg), 0, -1 / Tg, 0, 0, 0],
        [tie, 0, 0, -tie, 0, 0, 0, 0, 0],
    ], [1, 0, 0, 0, 0, 0, 0]


@model(0.5, actuator=delay(0.1), flow=(1, 15), k=(1, 25), heat=(2.2, 15), UA=(2.1, 20), jacket=(0.3, 20))
def stirred_reactor(flow, k, heat, UA, jacket):
    """Concentration, temperature, jacket temperature, in minutes. From the feed's temperature to the reactor's."""
    return [
        [-flow - k, -0.036 * k, 0, 0, 0],
        [48 * heat * k, 1.7 * heat * k - flow - UA, UA, 0, flow],
        [0, 0, -1 / jacket, 1 / jacket, 0],
    ], [0, 1, 0]


@model(0.3, actuator=saturation(0.5), K=(0.185, 30), T1=(118, 25), T2=(7.8, 25), T3=(18.5, 25))
def ship_autopilot(K, T1, T2, T3):
    """Nomoto's second-order model with the heading. From a wave's yaw moment to the heading."""
    return [
        [0, 1, 0, 0, 0],
        [0, -1 / T1 - 1 / T2, 1, K * T3 / (T1 * T2), 0.01],
        [0, -1 / (T1 * T2), 0, K / (T1 * T2), 0],
    ], [1, 0, 0]


@model(1, actuator=saturation(0.6), Jr=(3.9e7, 8), Jg=(5e6, 5), k=(8.7e8, 15), pitch=(5.2e7, 40), drag=(6e6, 50))
def wind_turbine(Jr, Jg, k, pitch, drag):
    """Rotor speed, shaft twist, generator speed, blade pitch. From the wind to the generator's speed."""
    c = 6.2e6
    return [
        [-(drag + c) / Jr, -k / Jr, c / Jr, -pitch / Jr, 0, 1e6 / Jr],
        [1, 0, -1, 0, 0, 0],
        [c / Jg, k / Jg, -c / Jg, 0, 0, 0],
        [0, 0, 0, -6, 6, 0],
    ], [0, 0, 1, 0]


@model(2e3, dt=1e-5, L=(47e-6, 20), C=(220e-6, 20), R=(4, 60), r=(0.03, 50), V=(24, 25))
def buck_converter(L, C, R, r, V):
    """Inductor current, capacitor voltage, the modulator's lag. From the load current to the voltage."""
    return [[-r / L, -1 / L, V / L, 0, 0], [1 / C, -1 / (R * C), 0, 0, -1 / C], [0, 0, -1e5, 1e5, 0]], [0, 1, 0]


@model(30, dt=5e-5, Kt=(1, 10), w1=(2.5e4, 5), z1=(0.02, 40), w2=(4.2e4, 6), z2=(0.015, 40), pivot=(400, 50))
def disk_drive(Kt, w1, z1, w2, z2, pivot):
    """The arm and two modes, each as a position in tracks and a speed. From a torque to the head's position."""
    g = 3e7 * Kt
    return [
        [0, 1, 0, 0, 0, 0, 0, 0],
        [-(pivot**2), -0.8 * pivot, 0, 0, 0, 0, g, 3e7],
        [0, 0, 0, w1, 0, 0, 0, 0],
        [0, 0, -w1, -2 * z1 * w1, 0, 0, -g / w1, 0],
        [0, 0, 0, 0, 0, w2, 0, 0],
        [0, 0, 0, 0, -w2, -2 * z2 * w2, 0.4 * g / w2, 0],
    ], [1, 0, 1, 0, 1, 0]


@model(
    0.01, dt=0.1, actuator=delay(3),
    V=(4.3, 25), k10=(0.38, 30), k12=(0.3, 30), k13=(0.2, 30), k21=(0.07, 30), k31=(0.0035, 30), ke=(0.46, 40),
)  # fmt: skip
def anaesthesia(V, k10, k12, k13, k21, k31, ke):
    """The drug in three compartments and at the effect site, in minutes. From an error in the dose to the effect."""
    return [
        [-k10 - k12 - k13, k21, k31, 0, 1, 1],
        [k12, -k21, 0, 0, 0, 0],
        [k13, 0, -k31, 0, 0, 0],
        [ke / V, 0, 0, -ke, 0, 0],
    ], [0, 0, 0, 1]
