"""The error of a system against a nominal one: its size at each frequency, its stability, and its peak."""

from collections.abc import Iterator
from functools import cached_property

import control as ct
import numpy as np
import scipy.linalg

from ..kernel.timebase import Time
from ..numerics.freqresp import MARGIN, Response, frequency_grid
from ..numerics.modes import too_slow
from ..numerics.stacks import resolvent
from ..numerics.statespace import Array, Realization, balance, realize
from ..numerics.wording import pole_at

ENDS = 1e3
"""How far beyond its last pole or zero a magnitude is followed. It then differs from its limit by 1e-6."""
CLUSTER = 1e-3
"""Rounding spreads a root of multiplicity five by this share of its size."""
CANCELLED = 1e-8
"""A pole whose residue is this small beside the error around it is cancelled, but for rounding."""
CLOSE = 1e-4
"""The relative distance above the peak at which the level-set iteration stops."""
# Other roots are three times as far or as near as a circle, so the terms of a series that alias are below 3^-32.
_UNIT_CIRCLE = np.exp(2j * np.pi * (np.arange(64) + 0.37) / 64)
_DENSE = 40
"""States up to which a solve at each point is cheap. Unlike residues, it is accurate where a system rolls off."""
_AROUND_CORNERS, _AROUND_ROOTS = 3, 4  # the radii of circles that enclose all corners, and all roots, in the largest
_INFINITE, _INFINITE_ZERO, _ZERO = 1e7, 1e3, 1e-9
"""Relative sizes of a warped root beyond which it is no corner: upwards, for a discrete zero, and downwards."""
_LEAST_DAMPING, _DETUNED = 1e-4, 1e-5  # keep the grid's points off an undamped root
_ROOT_ERROR = 1e-7  # relative: what rounding does to a double root
_CLEAR = 3  # a circle around one root reaches the distance to the next over this
_OVER_NOISE, _NOISE_TERMS = 100, 4  # a Laurent term counts from this many times the largest of so many highest ones
_TESTED_TERMS = 16  # of the Laurent series, in which a pole would show
_PER_DECADE = 20  # of the first grid for the peak


def response(G: Realization, points: Array) -> Array:
    """The response at finite points, indexed (point, output, input)."""
    if len(G.A) > _DENSE:
        return Response(G.A, G.B, G.C, G.D)(points)
    return G.C @ resolvent(G.A, G.B, points) + G.D


def error(member: Array, nominal: Array, kind: str) -> Array:
    """E in member = nominal (I + E), (I + E) nominal or nominal + E, for stacks of responses."""
    if kind == "additive":
        return member - nominal
    if kind == "input":
        return np.linalg.solve(nominal, member - nominal)
    return np.linalg.solve(nominal.mT, (member - nominal).mT).mT


class ModelError:
    """The `error` of one system. It is evaluated from the two responses, so no model is inverted or reduced."""

    def __init__(self, member: Realization, nominal: Realization, kind: str, time: Time):
        self.member, self.nominal, self.kind, self.time = balance(member)[0], balance(nominal)[0], kind, time
        poles = np.linalg.eigvals(self.nominal.A)
        zeros = self.nominal.system().zeros() if kind != "additive" and len(poles) else poles[:0]
        self.roots = np.r_[np.linalg.eigvals(self.member.A), poles, zeros].astype(complex)
        self.zeros = zeros

    def __call__(self, points: Array) -> Array:
        return error(response(self.member, points), response(self.nominal, points), self.kind)

    def sizes(self, nu: Array) -> Array:
        """The norm of the error at these frequencies.

        Far above every corner both responses may have rolled off into rounding. The error is analytic there, so it is
        summed from its Laurent series, which the values on a circle around all corners give.
        """
        radius = _AROUND_CORNERS * (abs(self.corners).max(initial=0) or 1.0)
        far, circle = nu > 2 * radius, radius * _UNIT_CIRCLE
        powers = (circle / (1j * nu[far, None]))[:, :, None] ** np.arange(len(circle) // 2)
        values = np.empty((len(nu), *self.nominal.D.shape), complex)
        values[~far] = self(self.time.point(nu[~far]))
        values[far] = np.tensordot(powers.sum(axis=2), self(self.time.unwarp(circle)), 1) / len(circle)
        return np.linalg.norm(values, 2, axis=(1, 2))

    @cached_property
    def corners(self) -> Array:
        """The poles and zeros as `Time.warp` gives them, without those at zero and infinite frequency."""
        G = self.member
        member = G.system().zeros() if len(G.A) and len(G.D) == G.D.shape[1] else []
        roots = self.time.warp(np.r_[self.roots, member])
        sizes = abs(roots[np.isfinite(roots)])
        unit = 1.0 if self.time.discrete else abs(self.roots[: len(self.member.A) + len(self.nominal.A)]).max(initial=0)
        unit = unit or sizes.max(initial=0) or 1.0
        # Rounding brings a repeated zero at z = -1, as Tustin's method makes them, much nearer than a pole there.
        poles = np.arange(len(roots)) < len(self.member.A) + len(self.nominal.A)
        highest = unit * np.where(poles | (not self.time.discrete), _INFINITE, _INFINITE_ZERO)
        roots = roots[(abs(roots) > _ZERO * unit) & (abs(roots) < highest)]
        # Undamped roots get a little damping, so that no grid point falls on them.
        return -np.maximum(abs(roots.real), _LEAST_DAMPING * abs(roots)) + 1j * roots.imag * (1 + _DETUNED)

    def require_stable(self, what: str) -> None:
        """Refuse an error with a pole that is unstable, on the boundary or at infinity: no stable Delta gives it."""
        ours, theirs = too_slow(self.member.A, self.time), too_slow(self.nominal.A, self.time)

        def listed(poles: Array) -> str:
            return ", ".join(pole_at(pole, self.time.discrete) for pole in poles[poles.imag >= 0]) or "none"

        differ = ValueError(
            f"{what} and the nominal differ in their unstable or boundary poles ({listed(ours)}; against "
            f"{listed(theirs)}), which stable dynamics cannot move. Make such a pole a Parameter, or cover the "
            "systems with a stabilizing feedback closed around them"
        )
        if len(ours) != len(theirs):
            raise differ
        beyond = abs(self.zeros) - 1 if self.time.discrete else self.zeros.real
        zeros = self.zeros[beyond >= -_ROOT_ERROR * abs(self.zeros)]
        for centre, radius in self._circles(np.r_[ours, theirs, zeros]):
            if self._singular(centre, radius, inside=True):
                if (abs(np.r_[ours, theirs] - centre) < radius).any():
                    if self.kind == "additive" and self._shared(ours, theirs):
                        raise ValueError(
                            f"{what} and the nominal have different residues at {pole_at(centre, self.time.discrete)}, "
                            'so their difference is unstable; use kind="input" or "output"'
                        )
                    raise differ
                raise ValueError(
                    f"the nominal has a zero at {pole_at(centre, self.time.discrete)} that {what} lacks, so the "
                    'relative error is unstable; take a nominal without that zero, or use kind="additive"'
                )
        if self._singular(0, _AROUND_ROOTS * (abs(self.roots).max(initial=0) or 1.0), inside=False):
            raise ValueError(
                f"{what} rolls off more slowly than the nominal, so the relative error is improper; take a nominal "
                'with fewer lags, or use kind="additive"'
            )

    @staticmethod
    def _shared(ours: Array, theirs: Array) -> bool:
        return np.allclose(np.poly(ours), np.poly(theirs), rtol=CANCELLED, atol=CANCELLED)

    def _circles(self, suspects: Array) -> Iterator[tuple[complex, float]]:
        """A circle around each suspect and the roots that rounding cannot tell from it, well clear of all others."""
        largest = abs(self.roots).max(initial=0) or 1.0
        for centre in suspects[suspects.imag >= 0]:
            distances = abs(self.roots - centre)
            near = CLUSTER * abs(centre - self.time.discrete) + _ROOT_ERROR * largest
            radius = distances[distances > near].min(initial=largest) / _CLEAR
            yield centre, radius

    def _singular(self, centre: complex, radius: float, inside: bool) -> bool:
        """Whether the Laurent series on a circle has negative powers (a pole inside it) or positive ones (outside)."""
        count, values = len(_UNIT_CIRCLE), self(centre + radius * _UNIT_CIRCLE)
        terms = abs(np.fft.fft(values, axis=0)).max(axis=(1, 2)) / count
        size = abs(values).max() + (self.kind != "additive")
        highest = terms[count // 2 - _NOISE_TERMS : count // 2 + _NOISE_TERMS]  # only rounding is left in these
        tested = terms[-_TESTED_TERMS:] if inside else terms[1 : _TESTED_TERMS + 1]
        return bool(tested.max() > CANCELLED * size + _OVER_NOISE * highest.max())

    def peak(self, weight: ct.StateSpace) -> tuple[float, float]:
        """A level above |E| / |W| at all frequencies, and the `nu` at which that ratio is largest.

        The ratio is on one side of a level between two frequencies at which it crosses it. So it is tested between all
        of those, and the level rises until none is above (Bruinsma and Steinbuch, "A fast algorithm to compute the
        H-infinity norm of a transfer function matrix", 1990).
        """
        W = realize(weight)
        corners = np.r_[self.corners, self.time.warp(np.r_[weight.poles(), weight.zeros()])]
        grid = frequency_grid(corners, _PER_DECADE)[1:-1]
        low, high = grid[0] * MARGIN / ENDS, grid[-1] * ENDS / MARGIN
        nu, level, where = np.r_[low, grid, high], 0.0, low
        while len(nu):
            ratios = self.sizes(nu) / abs(response(W, self.time.point(nu))[:, 0, 0])
            if not ratios.max() > level:
                break
            level, where = ratios.max() * (1 + CLOSE), nu[ratios.argmax()]
            crossings = self._crossings(level * weight)
            ends = np.unique(np.r_[low, high, crossings[(crossings > low) & (crossings < high)]])
            nu = np.sqrt(ends[1:] * ends[:-1])
        return float(level), float(where)

    def _crossings(self, weight: ct.StateSpace) -> Array:
        """Frequencies that include all at which a singular value of E is |W|: the zeros of N~ N - M~ M.

        N is the difference of the systems, and M is W times the nominal, or W alone for an additive error.
        """
        member, nominal = self.member.system(), self.nominal.system()
        if self.kind == "input":
            member, nominal = (ct.ss(G.A.T, G.C.T, G.B.T, G.D.T, G.dt) for G in (member, nominal))
        p, m = nominal.shape
        W = ct.append(*[weight] * (m if self.kind == "additive" else p))
        if self.kind == "additive":
            H = ct.append(member - nominal, W) * np.vstack([np.eye(m)] * 2)
        else:
            split = np.block([[np.eye(p), -np.eye(p)], [np.zeros((p, p)), np.eye(p)]])
            H = (
                ct.append(ct.ss([], [], [], np.eye(p)), W)
                * split
                * ct.append(member, nominal)
                * np.vstack([np.eye(m)] * 2)
            )
        G = balance(realize(H))[0]
        n, CD = len(G.A), np.hstack([G.C, G.D])
        form = CD.T @ (np.where(np.arange(len(CD)) < p, 1, -1)[:, None] * CD)
        form = form / (abs(form).max(initial=0) or 1.0)
        AB, first = np.hstack([G.A, G.B]), np.eye(n, n + m)
        now, ahead = (-first.T, -AB.T) if self.time.discrete else (AB.T, -first.T)
        pencil = np.block([[AB, np.zeros((n, n))], [form, now]])
        roots = scipy.linalg.eigvals(pencil, scipy.linalg.block_diag(first, ahead))
        return abs(self.time.warp(roots[np.isfinite(roots)]).imag)
