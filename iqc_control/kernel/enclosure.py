"""The proof that a cell's form is negative definite at every frequency of its band.

On a piece of the band, with τ in [-1, 1], floating point suggests polynomial matrices: inputs U(τ), their states X(τ),
and a frame T(τ). U cancels the nearby resonances, and T makes the form F about minus the identity. None of them is
trusted. Two facts, in interval arithmetic, decide:

1. The residual of X in the state equation is a polynomial, bounded by its Chebyshev coefficients. Through
   `Modal.solution_bound` it bounds the error of X, and so that of F.
2. T*F T + I, with X as it is, is a polynomial of a known degree d. If every angle is within h of one at which it was
   evaluated, τ being the cosine, its norm is at most the largest seen divided by cos(d h) (the lemma of M. Riesz;
   Ehlich and Zeller, "Schwankung von Polynomen zwischen Gitterpunkten", 1964).

If both together are below 1, the true T*F T is negative definite on the piece. Then U T is nonsingular, so the form is
negative definite for all inputs. A piece on which that fails is halved.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from .arrays import Array
from .cells import Forms
from .discs import Discs, above, frobenius
from .interval import UP
from .modal import Modal
from .rounding import NOT_ZERO

DEGREE, FRAME_DEGREE = 6, 2  # of U and X, and of T; any are sound
OVERSAMPLING = 1.5  # nodes for each degree of the form; the lemma then doubles the norm
BELOW_ONE = 0.99  # leaves room for the rounding of the few operations on the bounds themselves
ANGLE_ERROR = 1e-9  # of a rounded node: its sine exceeds 1 / 30, so the true error is below 1e-13
HALVINGS = 50  # of a piece; up to this many, its ends are exact
PIECES_PER_CELL, PIECES_PER_STATE = 300, 100  # far more than a cover needs unless rounding defeats it
CHUNK = 1e5  # entries of one stack of matrices, so that the arrays stay in the cache


class Pieces(NamedTuple):
    """Ranges `middle ± half` of the parameter t of some cells."""

    cell: Array
    middle: Array
    half: Array

    def only(self, chosen: Array | slice) -> "Pieces":
        return Pieces(self.cell[chosen], self.middle[chosen], self.half[chosen])

    def halved(self) -> "Pieces":
        half = np.tile(self.half / 2, 2)
        return Pieces(np.tile(self.cell, 2), np.r_[self.middle - self.half / 2, self.middle + self.half / 2], half)


class Group:
    """Cells with one layout, their unknowns (cell, end, unknown), and their signals' units (cell, end, signal)."""

    def __init__(self, modal: Modal, forms: Sequence[Forms], values: Array, units: Array):
        self.modal, self.forms, self.units, self.kind = modal, forms, units, modal.kind
        self.outputs, self.inputs = map(int, np.sum(forms[0].sizes, axis=0))
        self.ends = np.array([form.cell.band.ends() for form in forms])
        rows = np.array([form.rows for form in forms])
        self.rows = rows[:, :1] if np.array_equal(rows[:, 0], rows[:, 1]) else rows
        self.weights = forms[0].layout.weight(values, self.kind)

    def failures(self) -> list[tuple[int, float]]:
        """Cells, each with a value of t near which its inequality could not be proven. It is proven on all others."""
        count = len(self.forms)
        failed = dict.fromkeys(np.flatnonzero(~self._admissible()).tolist(), 0.5)
        pieces = Pieces(np.arange(count), np.full(count, 0.5), np.full(count, 0.5))
        left = PIECES_PER_CELL * count + PIECES_PER_STATE * len(self.modal.poles)
        size = max(int(CHUNK / (8 * self.inputs * (len(self.modal.poles) + 3 * self.rows.shape[2]))), 1)
        for _ in range(HALVINGS):
            pieces = pieces.only(~np.isin(pieces.cell, list(failed)))
            left -= len(pieces.cell)
            if not len(pieces.cell) or left < 0:
                break
            tested = [self._test(pieces.only(slice(k, k + size))) for k in range(0, len(pieces.cell), size)]
            holds, violated = (np.concatenate(part) for part in zip(*tested, strict=True))
            hopeless = ~holds & ~np.isnan(violated)
            failed.update(zip(pieces.cell[hopeless].tolist(), violated[hopeless].tolist(), strict=True))
            pieces = pieces.only(~holds).halved()
        return list((dict(zip(pieces.cell.tolist(), pieces.middle.tolist(), strict=True)) | failed).items())

    def _admissible(self) -> Array:
        """For each cell, whether its weights are admissible at both ends."""
        layout, W = self.forms[0].layout, self.weights
        holds = np.array(_positive_definite(layout.tests.T @ W @ layout.tests).all(axis=1))
        for k, slot in enumerate(layout.slots):
            for cell, form in enumerate(self.forms if slot.kind == "hull" else ()):
                hull, own = form.scalings[k].hull, W[cell, :, None, slot.signals, slot.signals]
                assert hull is not None
                graphs, concave = hull.graphs(self.kind), -own[..., slot.nv :, slot.nv :]
                holds[cell] &= _positive_definite(graphs.H @ own @ graphs).all() & _positive_definite(concave).all()
        return holds

    def _test(self, pieces: Pieces) -> tuple[Array, Array]:
        """For each piece, whether the form is proven negative on it, and a t at which it seems not to be, or NaN."""
        U, X, T, violated = self._suggested(pieces)
        modal, kind, count, m = self.modal, self.kind, len(U), self.inputs
        rows, weights = self.rows[pieces.cell], self.weights[pieces.cell]
        C, D = modal.C[: self.outputs], modal.D[: self.outputs, :m]
        on_v, on_u = rows[:, :, None, :, : self.outputs], rows[:, :, None, :, self.outputs :]

        # The coefficients of the signals Z and of (Ω + Ω*) Z, and their values at the nodes.
        Z = on_v @ (C @ X + D @ U)[:, None] + kind.of(on_u) @ U[:, None]
        H = weights[:, :, None, None] @ Z[:, None]
        nodes, chebyshev, growth = _nodes(2 * (DEGREE + FRAME_DEGREE + rows.shape[1] - 1) + 1, kind)  # type: ignore[arg-type]
        t = kind.of(pieces.half[:, None]) * nodes + pieces.middle[:, None]
        ends = (t[..., None] * np.array([-1.0, 1.0]) + np.array([1.0, 0.0]))[..., None]  # (1 - t, t)
        for_Z = ends * chebyshev[:, None] if rows.shape[1] == 2 else chebyshev[None, :, None]
        for_H = ends[..., None] * for_Z[:, :, None]
        Z, H, frame = (
            (basis.reshape(basis.shape[0], len(nodes), -1) @ M.reshape(count, -1, M.shape[-2] * m)).reshape(
                count, len(nodes), -1, m
            )
            for basis, M in ((for_Z, Z), (for_H, H), (chebyshev[None, :, : FRAME_DEGREE + 1], kind.of(T)))
        )
        seen = frobenius((frame.H @ (Z.H @ H @ frame) + np.eye(m)).magnitude()).max(axis=1)

        # With the error E of the signals, the form changes by E*H + H*E + E*(Ω + Ω*)E.
        E = above(abs(on_v[:, :, 0]).max(axis=1) * UP, above(C.magnitude(), self._state_error(pieces, U, X)))
        effect = 2 * growth * H.magnitude().max(axis=1) + above(weights.magnitude().max(axis=1), E)
        reach = abs(T).sum(axis=1) * UP**2
        return growth * seen + frobenius(above(above(E, reach).mT, above(effect, reach))) < BELOW_ONE, violated

    def _state_error(self, pieces: Pieces, U: Array, X: Array) -> Array:
        """A bound on the distance of X(τ) from the true response to U(τ), entry by entry."""
        modal, kind, J = self.modal, self.kind, self.modal.coupled
        first, last = (kind.of(self.ends[pieces.cell, k]) for k in (0, 1))
        middle = first * (1 - pieces.middle[:, None]) + last * pieces.middle[:, None]
        slope = (last - first) * pieces.half[:, None]
        drive = modal.B[:, : self.inputs] @ U
        if len(J):
            drive = drive + np.eye(len(modal.poles))[:, J] @ (kind.of(modal.N) @ X[:, :, J])
        diagonals, dens = ([part(pair) for pair in (middle, slope)] for part in (modal.diagonal, modal.den))
        constant, linear = (
            (diagonal[:, None, :, None] * X - kind.of(den)[:, None, None, None] * drive).reshape(len(X), DEGREE + 1, -1)
            for diagonal, den in zip(diagonals, dens, strict=True)
        )
        times_tau = _times_tau() @ linear
        residual = (constant + times_tau[:, :-1]).magnitude().sum(axis=1) + times_tau[:, -1].magnitude()
        den = (kind.of(dens[0])[:, None] + kind.of(dens[1])[:, None] * np.array([-1.0, 1.0])).magnitude().max(axis=1)
        right = residual.reshape(X[:, 0].shape) + den[:, None, None] * above(modal.doubt, abs(X).sum(axis=1))
        return modal.solution_bound(_least_modulus(*map(kind.of, diagonals)), den, right * UP**4)

    def _suggested(self, pieces: Pieces) -> tuple[Array, Array, Array, Array]:
        """The Chebyshev coefficients of U, X and T, and a t at which the form seems not to be negative, or NaN."""
        modal, p, m = self.modal, self.outputs, self.inputs
        tau = chebpts1(DEGREE + 1)
        t = pieces.middle[:, None] + pieces.half[:, None] * tau

        def along(ends: Array, t: Array) -> Array:
            """Something affine in t, given at the cells' ends or as a constant."""
            ends, t = ends[pieces.cell, :, None], t.reshape(t.shape + (1,) * (ends.ndim - 2))
            return ends[:, 0] if ends.shape[1] == 1 else (1 - t) * ends[:, 0] + t * ends[:, 1]

        X, L = modal.states(along(self.ends, t), m), along(self.rows, t)
        Z = L[..., :p] @ (modal.C.mid[:p] @ X + modal.D.mid[:p, :m]) + L[..., p:]
        units = np.sqrt(along(self.units**2, pieces.middle[:, None]))[..., None]
        axes = np.linalg.qr(Z[:, DEGREE // 2, None] * units)[0]
        U = _inverse((axes * units).conj().mT @ Z)  # the inputs whose signals have the middle's coordinates
        few = slice(1, None, 2)
        signals = Z[:, few] @ U[:, few]
        form = signals.conj().mT @ along(self.weights.mid, t[:, few]) @ signals
        T, lowest = _inverse_root(-form)
        violated = np.where(lowest.min(axis=1) <= 0, t[:, few][np.arange(len(t)), lowest.argmin(axis=1)], np.nan)
        return _interpolated(tau, U), _interpolated(tau, X @ U), _interpolated(tau[few], T), violated


@cache
def _nodes(degree: int, kind: type[Discs]) -> tuple[Array, Discs, float]:
    """Nodes for a polynomial of this degree, the Chebyshev polynomials there, and the factor of the lemma."""
    count = math.ceil(OVERSAMPLING * degree)
    nodes = chebpts1(count)
    values, units = [kind.of(np.ones(count)), kind.of(nodes)], np.eye(DEGREE + 1)
    while len(values) <= DEGREE:
        values.append(values[-1] * (2 * nodes) - values[-2])
    table = sum((value[:, None] * unit for value, unit in zip(values[1:], units[1:], strict=True)), kind.of(units[0]))
    return nodes, table, 1 / math.cos(degree * (math.pi / 2 / count + ANGLE_ERROR))


@cache
def _times_tau() -> Array:
    """The matrix that multiplies Chebyshev coefficients by τ: τ T_k is the mean of T_(k+1) and T_|k-1|."""
    product = (np.eye(DEGREE + 2, DEGREE + 1, -1) + np.eye(DEGREE + 2, DEGREE + 1, 1)) / 2
    product[1, 0] = 1
    return product


def _least_modulus(middle: Discs, slope: Discs) -> Array:
    """A lower bound on |middle + τ slope| for τ in [-1, 1]: its least part along the direction of its nearest point."""
    a, b = middle.mid, slope.mid
    nearest = a + b * np.clip(-(a * b.conj()).real / (abs(b) ** 2 + NOT_ZERO), -1, 1)
    direction = nearest.conj() / (abs(nearest) * UP + NOT_ZERO)
    return np.minimum(*(((middle + slope * end) * direction).least_real_part() for end in (-1.0, 1.0)))


def _positive_definite(M: Discs) -> Array:
    """For each Hermitian matrix of a stack, whether it provably is: some congruence is within 1 of the identity."""
    if not M.shape[-1]:
        return np.ones(M.shape[:-2], bool)
    near = M.mid
    scale = 1 / np.sqrt(abs(near.diagonal(0, -2, -1))[..., None] + NOT_ZERO)
    T = scale * _inverse_root(scale * near * scale.mT)[0]
    return frobenius((T.conj().mT @ (M @ T) - np.eye(M.shape[-1])).magnitude()) < BELOW_ONE


def _inverse_root(M: Array) -> tuple[Array, Array]:
    """About the inverse square root of each Hermitian matrix, and its lowest eigenvalue."""
    values, vectors = np.linalg.eigh(np.nan_to_num(M, nan=0, posinf=0, neginf=0))
    return vectors / np.sqrt(abs(values[..., None, :]) + NOT_ZERO) @ vectors.conj().mT, values[..., 0]


def _inverse(M: Array) -> Array:
    try:
        return np.linalg.inv(M)
    except np.linalg.LinAlgError:
        return np.linalg.pinv(np.nan_to_num(M))


def _interpolated(tau: Array, values: Array) -> Array:
    """The Chebyshev coefficients of the polynomials with these values, indexed (piece, node, row, column)."""
    flat = np.ascontiguousarray(values).reshape(*values.shape[:2], -1).view(float)
    return (np.linalg.inv(chebvander(tau, len(tau) - 1)) @ flat).view(complex).reshape(values.shape)
