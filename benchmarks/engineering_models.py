"""Five closed loops with few states and many physical parameters, each used several times.

The numbers were chosen for this project.
"""

from collections.abc import Callable
from typing import NamedTuple

import control as ct
import numpy as np

import iqc_control as iqc

s = ct.tf("s")
ONE = ct.ss([], [], [], 1)


class Model(NamedTuple):
    build: Callable
    ranges: dict

    def loop(self):
        parameters = {name: iqc.Parameter(*span, name=name) for name, span in self.ranges.items()}
        return iqc.interconnect(self.build(**parameters))


def model(**ranges):
    return lambda build: Model(build, ranges)


def around(value, percent):
    return tuple(sorted([value * (1 - percent / 100), value * (1 + percent / 100)]))


@model(mach=(2, 4), alpha=(0, 20), cna=(0.85, 1.15), cma=(0.85, 1.15), cnd=(0.85, 1.15), cmd=(0.85, 1.15))
def missile(mach, alpha, cna, cma, cnd, cmd):
    """A pitch autopilot over its envelope, with four aerodynamic tolerances: command to tracking error."""
    pressure = 0.7 * 973.3 * 0.44
    lift, pitch, load = (
        57.2958 * pressure / (13.98 * 1036.4),
        57.2958 * pressure * 0.75 / 182.5,
        pressure / (13.98 * 32.2),
    )
    normal = (3 * 0.000103 * alpha**2 - 2 * 0.00945 * alpha - 0.1696 * (2 - mach / 3)) * cna
    moment = (3 * 0.000215 * alpha**2 - 2 * 0.0195 * alpha + 0.051 * (-7 + 8 * mach / 3)) * cma
    airframe = iqc.ss(
        [[lift * mach * normal, 1], [pitch * mach**2 * moment, 0]],
        [[lift * mach * -0.034 * cnd], [pitch * mach**2 * -0.206 * cmd]],
        [[load * mach**2 * normal, 0], [0, 1]],
        [[load * mach**2 * -0.034 * cnd], [0]],
    )
    fin = ct.ss(150**2 / (s**2 + 210 * s + 150**2)) * ct.ss(ct.tf(*ct.pade(0.003, 2)))
    damped = iqc.feedback(airframe * fin, ct.ss([], [], [], [[0, 0.2]]), 1)
    return ONE - 2 * iqc.feedback(damped * ct.ss(0, 1, 1.6, 0), ct.ss([], [], [], [[-2, 1]]), 1)[0, 0]


def flexible(frequencies):
    """The sensitivity of a collocated structure. Each of `frequencies` and its damping is uncertain."""

    def build(J, **p):
        G = iqc.ss([[0, 1], [0, 0]], [[0], [1 / J]], [[1, 0]], 0)
        for i in range(len(frequencies)):
            w, zeta = p[f"w{i}"], p[f"zeta{i}"]
            G = G + iqc.ss([[0, 1], [-(w**2), -2 * zeta * w]], [[0], [0.15]], [[1, 0]], 0)
        return iqc.feedback(ONE, G * ct.ss(ct.tf([0.5, 0.1], [1 / 30, 1])))

    ranges = {f"w{i}": around(w, 10) for i, w in enumerate(frequencies)}
    return Model(build, {"J": (0.9, 1.1)} | ranges | {f"zeta{i}": (0.003, 0.01) for i in range(len(frequencies))})


six_modes = flexible([3, 5.5, 9, 14, 21, 33])


def _car(m, Iz, a, b, Cf, Cr, V):
    yaw, spin = b * Cr - a * Cf, a * a * Cf + b * b * Cr
    A = [
        [0, 1, 0, 0],
        [0, -(Cf + Cr) / (m * V), (Cf + Cr) / m, yaw / (m * V)],
        [0, 0, 0, 1],
        [0, yaw / (Iz * V), -yaw / Iz, -spin / (Iz * V)],
    ]
    return np.array(A), np.c_[[0, Cf / m, 0, a * Cf / Iz]], np.c_[[0, yaw / (m * V) - V, 0, -spin / (Iz * V)]]


_CAR = {"m": 1420, "Iz": 2550, "a": 1.2, "b": 1.5, "Cf": 1.3e5, "Cr": 1.45e5, "V": 27}
_STEERING = ct.place(*_car(**_CAR)[:2], [-2.5 + 3j, -2.5 - 3j, -8, -11])


@model(**{name: around(value, 10) for name, value in _CAR.items()})
def car(**values):
    """Lane keeping: the road's yaw rate to the lateral error."""
    A, steer, road = _car(**values)
    return iqc.ss(A - steer @ _STEERING, road, [[1, 0, 0, 0]], 0)


@model(Ld=(2.8e-4, 3.4e-4), Lq=(3.7e-4, 5.5e-4), R=(0.085, 0.155), speed=(-2500, 2500))
def motor(Ld, Lq, R, speed):
    """The sensitivity of a synchronous motor's two current loops. No single D-G scaling proves its margin."""
    P = iqc.ss([[-R / Ld, speed * Lq / Ld], [-speed * Ld / Lq, -R / Lq]], [[1 / Ld, 0], [0, 1 / Lq]], np.eye(2), 0)
    inverter = ct.ss(-1.3e4 * np.eye(2), 1.3e4 * np.eye(2), np.eye(2), 0)
    PI = ct.ss(np.zeros((2, 2)), np.eye(2), 360 * np.eye(2), 3000 * np.diag([3.1e-4, 4.6e-4]))
    return iqc.feedback(ct.ss([], [], [], np.eye(2)), P * inverter * PI)


@model(J=(720, 880), w1=(2.2, 2.9), w2=(7, 9.5))
def satellite(J, w1, w2):
    """The sensitivity of an attitude loop with two modes at 0.3% damping, from its mass matrix."""
    mass, E, Z = [[J, 14, 6], [14, 1, 0], [6, 0, 1]], np.eye(3), np.zeros((3, 3))
    inverse = iqc.ss(mass) ** -1
    motion = ct.ss(np.block([[Z, E], [Z, Z]]), np.vstack([Z, E]), np.eye(6), 0) * inverse
    springs = iqc.ss([], [], [], np.hstack([np.diag([0, w1**2, w2**2]), np.diag([0, 0.006 * w1, 0.006 * w2])]))
    return iqc.feedback(
        ONE, iqc.feedback(motion, springs)[0, 0] * ct.ss(800 * (0.04 + 0.0016 / s + 0.3 * s) / (1 + s / 4))
    )


MODELS = {"missile": missile, "six modes": six_modes, "car": car, "motor": motor, "satellite": satellite}
