"""The worst complex matrices for norm-bounded blocks, and stable real systems that take those values.

The power iteration is that of Packard, Fan and Doyle, A power method for the structured singular value, 1988. The
all-pass interpolation is the one that proves the small gain theorem necessary (Zhou, Doyle and Glover, Robust and
Optimal Control, 1996).
"""

import math
from collections.abc import Sequence

import control as ct
import numpy as np

from ..blocks.base import Member
from ..numerics.budget import CALL, spend
from ..numerics.stacks import backward, finite, forward, norms, solved
from ..numerics.statespace import Array
from .family import Part


class PowerIteration:
    """Power iteration for the structured singular value, on responses from (w of these blocks, d) to (their v, e).

    Without a performance channel, the value is the largest |eigenvalue| of the loop gain that members reach. With one,
    it is the largest gain d -> e.
    """

    def __init__(self, parts: Sequence[Part], e: range = range(0), d: range = range(0)):
        self.parts = parts
        rows = [range(part.v.start, part.v.stop) for part in parts]
        columns = [range(part.w.start, part.w.stop) for part in parts]
        self.nv, self.nw, self.performance = sum(map(len, rows)), sum(map(len, columns)), bool(e)
        if self.performance:
            rows, columns = [*rows, e], [*columns, d]
        self.rows, self.columns = np.concatenate(rows), np.concatenate(columns)
        self._single = len(parts) == 1 and not self.performance
        if parts:
            self._v = np.repeat(np.eye(len(rows)), [len(group) for group in rows], axis=0)
            self._w = np.repeat(np.eye(len(rows)), [len(group) for group in columns], axis=0)
            self._radii = self._w[: self.nw, : len(parts)] @ [part.block.ball for part in parts]
            self._pattern = self._w[: self.nw] @ self._v[: self.nv].T * self._radii[:, None]

    def values(self, M: Array, steps: int) -> Array:
        spend(6 * CALL + M.size * CALL / 20)
        if not self.parts:
            return norms(M)
        if self._single:
            return norms(M) * self._radii[0]
        return self.aligned(M, steps)[0]

    def aligned(self, M: Array, steps: int, keep: int = -1) -> tuple[Array, Array]:
        """The values, and the block diagonal matrices that reach them. None is lower than after `keep` steps."""
        M = finite(M)
        if self._single:
            left, sizes, right = np.linalg.svd(M, full_matrices=False)
            return sizes[..., 0] * self._radii[0], (left[..., :1] @ right[..., :1, :]).conj().mT * self._radii[0]
        spend((steps + 8) * (22 * CALL + M.size * CALL / 60 + M[..., 0, 0].size * CALL / 8))
        scaled = M * np.append(self._radii, np.ones(M.shape[-1] - self.nw))
        value, delta = np.zeros(M.shape[:-2]), np.zeros((*M.shape[:-2], self.nw, self.nv), complex)
        if self.performance:
            value = norms(M[..., self.nv :, self.nw :])
        v, w = self._start(scaled, value)
        for step in range(steps + 1):
            if step in (steps, keep) or (self.performance and step % 3 == 0):
                tried = self._matrices(v, w)
                reached = self._reached(M, tried)
                delta = np.where((reached >= value)[..., None, None], tried, delta)
                value = np.fmax(reached, value)
                if step == steps:
                    break
                scaled[..., self.nw :] = M[..., self.nw :] / np.where(value > 0, value, 1)[..., None, None]
            v = forward(scaled, w * (self._ratio(v, w) @ self._w.T))
            w = backward(scaled, v / (self._ratio(v, w) @ self._v.T))
            if step % 4 == 3:
                v, w = (x / (abs(x).max(axis=-1, keepdims=True) + 1e-300) for x in (v, w))
        return value, delta

    def _start(self, M: Array, gain: Array) -> tuple[Array, Array]:
        """Nearly the top singular vectors, under a scaling of the blocks that does not depend on their units."""
        if self.performance:
            M = np.concatenate(
                [M[..., : self.nw], M[..., self.nw :] / np.where(gain > 0, gain, 1)[..., None, None]], -1
            )
        sizes = self._v.T @ (M.real**2 + M.imag**2) @ self._w * (1 - np.eye(self._w.shape[1]))
        scale = np.ones(sizes.shape[:-1])
        for _ in range(3):
            outward, inward = forward(sizes, scale) / scale, backward(sizes, 1 / scale) * scale
            scale = scale * (((outward + 1e-200) / (inward + 1e-200)) ** 0.25).clip(1e-12, 1e12)
        left, right = np.sqrt(scale) @ self._v.T, np.sqrt(scale) @ self._w.T
        M = M / left[..., None] * right[..., None, :]
        M = M / (abs(M).max(axis=(-2, -1), keepdims=True) + 1e-300)
        w = np.cos(1.0 + np.arange(M.shape[-1]))
        for _ in range(3):
            v = forward(M, w)
            w = backward(M, v)
        return v * left, w / right

    def _lengths(self, v: Array, w: Array) -> tuple[Array, Array]:
        return np.sqrt(abs(v) ** 2 @ self._v) + 1e-140, np.sqrt(abs(w) ** 2 @ self._w) + 1e-140

    def _ratio(self, v: Array, w: Array) -> Array:
        return np.divide(*self._lengths(v, w))

    def _matrices(self, v: Array, w: Array) -> Array:
        of_v, of_w = self._lengths(v, w)
        v, w = (v / (of_v @ self._v.T))[..., : self.nv], (w / (of_w @ self._w.T))[..., : self.nw]
        return finite(w[..., :, None] * v.conj()[..., None, :] * self._pattern)

    def _reached(self, M: Array, delta: Array) -> Array:
        looped = delta @ M[..., : self.nv, :]
        if not self.performance:
            return abs(np.linalg.eigvals(looped)).max(axis=-1)
        inputs = solved(looped[..., : self.nw], looped[..., self.nw :])
        return norms(M[..., self.nv :, self.nw :] + M[..., self.nv :, : self.nw] @ inputs)

    def members(self, delta: Array, nu: float, dt: float) -> list[Member]:
        """One member for each ball, equal at the frequency `nu` to its part of `delta`."""
        rows, columns = np.cumsum([[part.block.nw, part.block.nv] for part in self.parts], axis=0).T
        return [
            interpolant(delta[row - part.block.nw : row, column - part.block.nv : column] * (1 - 1e-13), nu, dt)
            for part, row, column in zip(self.parts, rows, columns, strict=True)
        ]


def is_real(matrix: Array) -> bool:
    return bool(np.all(abs(matrix.imag) <= 1e-11 * abs(matrix)))


def interpolant(matrix: Array, nu: float, dt: float) -> Member:
    """A stable real system that equals a matrix of rank one at the frequency `nu`, and has its norm at all of them."""
    if is_real(matrix):
        return matrix.real
    i, j = np.unravel_index(abs(matrix).argmax(), matrix.shape)
    A1, b1, c1, d1 = _all_passes(matrix[i] / matrix[i, j], nu, dt)
    A2, b2, c2, d2 = _all_passes(matrix[:, j], nu, dt)
    b2, c1 = b2.sum(axis=1, keepdims=True), c1.sum(axis=0, keepdims=True)
    A = np.block([[A1, np.zeros((len(A1), len(A2)))], [b2 @ c1, A2]])
    return ct.ss(A, np.vstack([b1, b2 * d1]), np.hstack([d2[:, None] * c1, c2]), np.outer(d2, d1), dt)


def _all_passes(values: Array, nu: float, dt: float) -> tuple[Array, Array, Array, Array]:
    """A diagonal system whose entries ±|value| (corner - p) / (corner + p) equal `values` at p = j nu."""
    turning = np.flatnonzero(abs(values.imag) > 1e-11 * abs(values))
    sizes = abs(values[turning]) * -np.sign(values[turning].imag)
    corners = nu / np.tan(-np.angle(values[turning] / sizes) / 2)
    poles = (1 - corners) / (1 + corners) if dt else -corners
    drives = 2 * np.sqrt(corners) / (1 + corners) if dt else math.sqrt(2) * np.sqrt(corners)
    direct, pick = values.real.copy(), np.eye(len(values))[turning]
    direct[turning] = -sizes * (poles if dt else 1)
    return np.diag(poles), drives[:, None] * pick, pick.T * (drives * sizes), direct
