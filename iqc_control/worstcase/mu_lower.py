"""The worst complex matrices for norm-bounded blocks, and stable real systems that take those values.

The power iteration is that of Packard, Fan and Doyle, A power method for the structured singular value, 1988. The
all-pass interpolation is the one that proves the small gain theorem necessary (Zhou, Doyle and Glover, Robust and
Optimal Control, 1996).
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import control as ct
import numpy as np

from ..blocks.base import Block, Member
from ..numerics.budget import CALL, spend
from ..numerics.floats import NONZERO
from ..numerics.stacks import backward, closed_response, finite, forward, norms
from ..numerics.statespace import Array
from .family import BlockCoordinates

_TURNS = (np.arange(8) * np.pi / 4, *(np.array([-1, 1]) * np.pi / 2**k for k in range(3, 7)))  # to within 1.4 degrees
_EVALUATE_EVERY, _NORMALIZE_EVERY = 3, 4  # steps; the gain scales d, and the vectors must not overflow
_FIRST_STEPS = 3  # of the balancing of the blocks, and of the power method, that give the first vectors
_UNCOUPLED, _LEAST_SCALE, _MOST_SCALE = 1e-200, 1e-12, 1e12  # keep a block's scale finite if no path enters or leaves
_DAMPED = 0.25  # the power of the imbalance in a step of the balancing, in which all blocks move at once
_SHORTEST = 1e-140  # added to the lengths of vectors, so that their ratios and squares stay finite
INSIDE = 1 - 1e-13  # keeps a member within its ball in spite of rounding
_IS_REAL = 1e-11  # a relative imaginary part that is rounding
_SLOWEST = 1 - 1e-10  # of the poles of a discrete all-pass, which must not round onto the unit circle
_RANK_ONE = 1e-14  # a relative second singular value that is rounding


class PowerIteration:
    """Power iteration for the structured singular value, on responses from (w of these blocks, d) to (their v, e).

    Without a performance channel, the value is the largest |eigenvalue| of the loop gain that members reach. With one,
    it is the largest gain d -> e.
    """

    def __init__(self, parts: Sequence[BlockCoordinates], e: range = range(0), d: range = range(0)):
        self.parts = parts
        rows = [range(part.v.start, part.v.stop) for part in parts]
        columns = [range(part.w.start, part.w.stop) for part in parts]
        self.nv, self.nw, self.performance = sum(map(len, rows)), sum(map(len, columns)), bool(e)
        if self.performance:
            rows, columns = [*rows, e], [*columns, d]
        self.rows, self.columns = (np.array([k for group in groups for k in group]) for groups in (rows, columns))
        of_w, of_v = (pairwise(accumulate(map(len, groups[: len(parts)]), initial=0)) for groups in (columns, rows))
        self._places = [(slice(*w), slice(*v)) for w, v in zip(of_w, of_v, strict=True)]
        self._repeated = [
            (p.block, *at) for p, at in zip(parts, self._places, strict=True) if p.block.one is not p.block
        ]
        self._single = len(parts) == 1 and not self.performance and not self._repeated
        if parts:
            eye = np.eye(len(rows))
            self._v, self._w = (eye.repeat([len(group) for group in groups], 0) for groups in (rows, columns))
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
        if self._repeated:  # their worst phases need not be real even where M is
            v, w, scaled = v + 0j, w + 0j, scaled + 0j
        for step in range(steps + 1):
            if step in (steps, keep) or (self.performance and step % _EVALUATE_EVERY == 0):
                tried = self._matrices(v, w)
                reached = self._reached(M, tried)
                delta = np.where((reached >= value)[..., None, None], tried, delta)
                value = np.fmax(reached, value)
                if step == steps:
                    break
                scaled[..., self.nw :] = M[..., self.nw :] / np.where(value > 0, value, 1)[..., None, None]
            pushed = w * (self._ratio(v, w) @ self._w.T)
            for block, rows, columns in self._repeated:
                pushed[..., rows] = forward(_shared(block, v[..., columns], w[..., rows]), v[..., columns])
            v = forward(scaled, pushed)
            pulled = v / (self._ratio(v, w) @ self._v.T)
            for block, rows, columns in self._repeated:
                pulled[..., columns] = backward(_shared(block, v[..., columns], w[..., rows]), w[..., rows])
            w = backward(scaled, pulled)
            if step % _NORMALIZE_EVERY == _NORMALIZE_EVERY - 1:
                v, w = (x / (abs(x).max(axis=-1, keepdims=True) + NONZERO) for x in (v, w))
        return self._turned(M, value, delta, tried) if self._repeated else (value, delta)

    def _turned(self, M: Array, value: Array, delta: Array, last: Array) -> tuple[Array, Array]:
        """Search the phase of each repeated block. Its powers give several maxima, and the iteration may miss all."""
        trial = np.where(delta.any(axis=(-2, -1), keepdims=True), delta, last)
        best = np.full(value.shape, -np.inf)
        for _, rows, _ in self._repeated:
            for angles in _TURNS:
                spend(len(angles) * (20 * CALL + M.size * CALL / 30))
                turned = np.repeat(trial[None], len(angles), axis=0)
                turned[..., rows, :] *= np.exp(1j * angles).reshape(-1, *[1] * trial.ndim)
                for tried, reached in zip(turned, self._reached(M, turned), strict=True):
                    trial, best = np.where((reached > best)[..., None, None], tried, trial), np.fmax(reached, best)
        return np.fmax(best, value), np.where((best > value)[..., None, None], trial, delta)

    def _start(self, M: Array, gain: Array) -> tuple[Array, Array]:
        """Nearly the top singular vectors, under a scaling of the blocks that does not depend on their units."""
        if self.performance:
            M = np.concatenate(
                [M[..., : self.nw], M[..., self.nw :] / np.where(gain > 0, gain, 1)[..., None, None]], -1
            )
        sizes = self._v.T @ (M.real**2 + M.imag**2) @ self._w * (1 - np.eye(self._w.shape[1]))
        scale = np.ones(sizes.shape[:-1])
        for _ in range(_FIRST_STEPS):
            outward, inward = forward(sizes, scale) / scale, backward(sizes, 1 / scale) * scale
            imbalance = (outward + _UNCOUPLED) / (inward + _UNCOUPLED)
            scale = scale * (imbalance**_DAMPED).clip(_LEAST_SCALE, _MOST_SCALE)
        left, right = np.sqrt(scale) @ self._v.T, np.sqrt(scale) @ self._w.T
        M = M / left[..., None] * right[..., None, :]
        M = M / (abs(M).max(axis=(-2, -1), keepdims=True) + NONZERO)
        w = np.cos(1.0 + np.arange(M.shape[-1]))
        for _ in range(_FIRST_STEPS):
            v = forward(M, w)
            w = backward(M, v)
        return v * left, w / right

    def _lengths(self, v: Array, w: Array) -> tuple[Array, Array]:
        return np.sqrt(abs(v) ** 2 @ self._v) + _SHORTEST, np.sqrt(abs(w) ** 2 @ self._w) + _SHORTEST

    def _ratio(self, v: Array, w: Array) -> Array:
        return np.divide(*self._lengths(v, w))

    def _matrices(self, v: Array, w: Array) -> Array:
        of_v, of_w = self._lengths(v, w)
        v, w = (v / (of_v @ self._v.T))[..., : self.nv], (w / (of_w @ self._w.T))[..., : self.nw]
        delta = finite(w[..., :, None] * v.conj()[..., None, :] * self._pattern)
        for block, rows, columns in self._repeated:
            delta[..., rows, columns] = block.ball * _shared(block, v[..., columns], w[..., rows])
        return delta

    def _reached(self, M: Array, delta: Array) -> Array:
        if self.performance:
            return norms(closed_response(M, delta))
        return abs(np.linalg.eigvals(delta @ M[..., : self.nv, :])).max(axis=-1)

    def members(self, delta: Array, nu: float, dt: float) -> list[Member]:
        """One member for each ball, equal at the frequency `nu` to its part of `delta`."""
        return [
            interpolant(delta[at][: part.block.one.nw, : part.block.one.nv] * INSIDE, nu, dt)
            for part, at in zip(self.parts, self._places, strict=True)
        ]


def _shared(block: Block, v: Array, w: Array) -> Array:
    """diag(Δ, ..., Δ) for the Δ of norm 1 that maximizes the real part of w* diag(Δ, ..., Δ) v.

    That is the polar factor of the sum of w v* over the copies. For a scalar it is the phase of that sum.
    """
    nw, nv = block.one.nw, block.one.nv
    copies = block.nv // nv
    product = finite(w.reshape(*w.shape[:-1], copies, nw).mT @ v.reshape(*v.shape[:-1], copies, nv).conj())
    spend(8 * CALL + product.size * CALL / 3)
    if min(nw, nv) == 1:
        size = np.linalg.norm(product, axis=(-2, -1), keepdims=True)
        polar = np.where(size > NONZERO, product / (size + NONZERO), np.eye(nw, nv))
    else:
        left, _, right = np.linalg.svd(product, full_matrices=False)
        polar = left @ right
    return np.kron(np.eye(copies), polar)


def is_real(matrix: Array) -> bool:
    return bool(np.all(abs(matrix.imag) <= _IS_REAL * abs(matrix)))


def interpolant(matrix: Array, nu: float, dt: float) -> Member:
    """A stable real system that equals a matrix at the frequency `nu`, and has its norm at all of them."""
    if is_real(matrix):
        return matrix.real
    left, sizes, right = np.linalg.svd(matrix)
    if sizes[1:].max(initial=0) > _RANK_ONE * sizes[0]:
        between = np.eye(len(left), len(sizes)) * sizes @ np.eye(len(sizes), len(right))
        return _unitary(left, nu, dt) * ct.ss([], [], [], between, dt) * _unitary(right, nu, dt)
    i, j = np.unravel_index(abs(matrix).argmax(), matrix.shape)
    A1, b1, c1, d1 = _all_passes(matrix[i] / matrix[i, j], nu, dt)
    A2, b2, c2, d2 = _all_passes(matrix[:, j], nu, dt)
    b2, c1 = b2.sum(axis=1, keepdims=True), c1.sum(axis=0, keepdims=True)
    A = np.block([[A1, np.zeros((len(A1), len(A2)))], [b2 @ c1, A2]])
    return ct.ss(A, np.vstack([b1, b2 * d1]), np.hstack([d2[:, None] * c1, c2]), np.outer(d2, d1), dt)


def _unitary(U: Array, nu: float, dt: float) -> ct.StateSpace:
    """An all-pass system that equals a unitary matrix at the frequency `nu`.

    U'U is symmetric and unitary, so its real and imaginary parts commute and share real eigenvectors R. With their
    eigenvalues D², U R / D is real and orthogonal.
    """
    square = U.T @ U
    R = np.linalg.eigh(square.real + math.pi / 4 * square.imag)[1]  # any generic combination separates them
    phases = np.sqrt((R.T @ square @ R).diagonal() + 0j)
    left, _, right = np.linalg.svd((U @ R / phases).real)
    A, B, C, D = _all_passes(phases / abs(phases), nu, dt)
    return ct.ss(A, B @ R.T, left @ right @ C, left @ right * D @ R.T, dt)


def _all_passes(values: Array, nu: float, dt: float) -> tuple[Array, Array, Array, Array]:
    """A diagonal system whose entries ±|value| (corner - p) / (corner + p) equal `values` at p = j nu."""
    turning = np.flatnonzero(abs(values.imag) > _IS_REAL * abs(values))
    sizes = abs(values[turning]) * -np.sign(values[turning].imag)
    corners = nu / np.tan(-np.angle(values[turning] / sizes) / 2)
    poles = ((1 - corners) / (1 + corners)).clip(-_SLOWEST, _SLOWEST) if dt else -corners
    drives = np.sqrt((1 - poles) * (1 + poles)) if dt else math.sqrt(2) * np.sqrt(corners)
    direct, pick = values.real.copy(), np.eye(len(values))[turning]
    direct[turning] = -sizes * (poles if dt else 1)
    return np.diag(poles), drives[:, None] * pick, pick.T * (drives * sizes), direct
