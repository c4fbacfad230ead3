"""The equations of the named deterministic methods."""

import numpy as np

from .oracles import Convex, Smooth
from .tracing import Source
from .updates import Update
from .vectors import Vector
from .written import WrittenMethod, method


def momentum_method(m: float, L: float, step: float, momentum: float, lookahead: float) -> WrittenMethod:
    f = Smooth(m, L)
    if momentum == lookahead == 0:
        return method(lambda x: x - step * f.grad(x))
    return method(lambda x, x_prev: (x + momentum * (x - x_prev) - step * f.grad(x + lookahead * (x - x_prev)), x))


def matrix_method(m: float, L: float, update: Update) -> WrittenMethod:
    f = Smooth(m, L)

    def following(*x: Vector) -> list[Vector]:
        return list(update.A @ np.array(x) + update.B @ np.array([f.grad((update.C @ np.array(x))[0])]))

    return WrittenMethod(Source(following, tuple(f"x{i + 1}" for i in range(len(update.A))), False))


def proximal_method(m: float, L: float, step: float, momentum: float) -> WrittenMethod:
    g, h = Smooth(m, L), Convex()

    def following(x: Vector, x_prev: Vector) -> tuple[Vector, Vector]:
        y = x + momentum * (x - x_prev)
        return h.prox(y - step * g.grad(y), step), x

    return method(following if momentum else lambda x: h.prox(x - step * g.grad(x), step))


def douglas_rachford_method(m: float, L: float, step: float, relaxation: float) -> WrittenMethod:
    g, h = Smooth(m, L), Convex()

    def following(z: Vector) -> Vector:
        x = g.prox(z, step)
        return z + relaxation * (h.prox(2 * x - z, step) - x)

    return method(following)


def admm_method(m: float, L: float, step: float, relaxation: float) -> WrittenMethod:
    g, h = Smooth(m, L), Convex()

    def following(s: Vector) -> Vector:
        z = h.prox(s, step)
        return s + relaxation * (g.prox(2 * z - s, step) - z)

    return method(following)
