"""The Popov function Ψ~ M Ψ of a filter: its values, their rounding errors, and the frequencies that resolve it."""

from functools import cached_property

import numpy as np
import scipy.linalg

from ..kernel.timebase import Time
from ..numerics.freqresp import Response, frequency_grid
from ..numerics.limits import within
from ..numerics.scaling import channel_scale, power_of_two, state_scale
from ..numerics.stacks import resolvent
from ..numerics.statespace import Array, Realization, balance

RESIDUAL = 1e-8
"""The largest relative error of any split or factorization that is handed out."""

ROUNDING = 1e-14
"""A sum counts as zero when it is this small beside its terms."""

MAX_STATES = 400
"""The largest filter. The pencils have twice its order, and the QZ algorithm then takes seconds."""

ELIMINATION_STATES = 48
"""Up to this order Ψ is evaluated by elimination, which keeps exact zeros. Above it one Schur form is cheaper."""

SPAN = 1e20
"""An eigenvalue of a pencil this far from the filter's poles is taken as 0 or infinity, which every grid holds."""

PER_DECADE = 8  # of the grid on which a Popov function is tested


class FactorizationError(ValueError):
    """A factorization does not exist, or could not be computed to a relative residual of 1e-8."""


class PopovFunction:
    """Π = Ψ~ M Ψ on the unit circle or the imaginary axis, as a function of the frequency variable of `Time`."""

    def __init__(self, psi: Realization, M: Array):
        self.psi, self.scale = balance(psi)
        self.M = M
        self.time = Time(psi.dt or 0)

    @classmethod
    def of_weight(cls, A: Array, B: Array, Q: Array, discrete: bool) -> "PopovFunction":
        """The function that a joint weight on (state, input) defines."""
        n, eye = len(A), np.eye(len(Q))
        return cls(Realization(A, B, eye[:, :n], eye[:, n:], int(discrete)), Q)

    @cached_property
    def weight(self) -> Array:
        """The joint weight on (balanced state, input)."""
        output = np.hstack([self.psi.C, self.psi.D])
        return symmetric_part(output.T @ self.M @ output)

    @cached_property
    def poles(self) -> Array:
        return np.linalg.eigvals(self.psi.A)

    @cached_property
    def grid(self) -> Array:
        return resolving_grid(self.time, self.poles)

    @cached_property
    def samples(self) -> Array:
        return self(self.grid)

    @cached_property
    def peaks(self) -> Array:
        """The largest size of each entry on the grid."""
        return abs(self.samples).max(axis=0)

    def filter(self, points: Array) -> Array:
        """Ψ at points of the complex plane, indexed (point, output, input)."""
        psi = self.psi
        if len(psi.A) > ELIMINATION_STATES:
            return self._response(np.where(np.isinf(points), np.inf, points))
        return psi.C @ resolvent(psi.A, psi.B, points) + psi.D

    @cached_property
    def _response(self) -> Response:
        return Response(self.psi.A, self.psi.B, self.psi.C, self.psi.D)

    def __call__(self, nu: Array) -> Array:
        r = self.filter(self.time.point(nu))
        return adjoint(r) @ self.M @ r

    def with_errors(self, nu: Array) -> tuple[Array, Array, Array]:
        """The values, a bound on the rounding error of each entry, and the size that it has before any cancellation."""
        psi = self.psi
        x = resolvent(psi.A, psi.B, self.time.point(nu))
        r, terms = psi.C @ x + psi.D, abs(psi.C) @ abs(x) + abs(psi.D)
        weighted = terms.mT @ abs(self.M)
        first_order, sizes = weighted @ abs(r), weighted @ terms
        return adjoint(r) @ self.M @ r, ROUNDING * (first_order + first_order.mT + ROUNDING * sizes), sizes

    def normalized(self) -> tuple[Array, Array, Array, Array, Array, float]:
        """A, B and the joint weight without units, and the units of the states, the channels and frequency."""
        A, B, n = self.psi.A, self.psi.B, len(self.psi.A)
        within("states in a multiplier's filter", n, MAX_STATES)
        speeds = abs(self.poles[self.poles != 0])
        speed = 1.0 if self.time.discrete or not len(speeds) else float(power_of_two(np.exp(np.log(speeds).mean())))
        channels = channel_scale(self.peaks)
        A, B = A / speed, B * channels / speed
        outputs = np.vstack([channels[:, None] * self.weight[n:, :n], np.sqrt(abs(self.weight.diagonal()[:n]))])
        states = state_scale(A, B, outputs, self.time.discrete, unitless_channels=True)
        units = np.concatenate([states, channels])
        A, B = A / states[:, None] * states, B / states[:, None]
        return A, B, self.weight * units * units[:, None], states * self.scale, channels, speed

    def deciding_grid(self, levels: tuple[float, ...] = (0,)) -> Array:
        """The grid, each frequency at which the normalized Π + level I may be singular, and a point between any two.

        Those frequencies are eigenvalues of an even pencil. No eigenvalue is discarded for lying off the axis, so no
        tolerance decides which ones count.
        """
        if not len(self.psi.A):
            return np.zeros(1)
        A, B, Q, _, _, speed = self.normalized()
        n, m = B.shape
        inputs = np.diag(np.arange(n + m) >= n)
        found = []
        for level in levels:
            a, b, q = self.time.continuous(A, B, Q + level * inputs)
            pencil = np.block([[np.zeros((n, n)), a, b], [np.vstack([a.T, b.T]), q]])
            skew = np.pad(np.kron([[0, 1], [-1, 0]], np.eye(n)), (0, m))
            alpha, beta = scipy.linalg.eigvals(pencil, skew, homogeneous_eigvals=True)
            finite = abs(beta) > abs(alpha) / SPAN
            zeros = speed * np.unique(abs((alpha[finite] / beta[finite]).imag))
            found += [zeros, (zeros[1:] + zeros[:-1]) / 2]
        nu = np.concatenate(found)
        return np.union1d(self.grid, frequency_grid(self.time.warp(self.poles), 2, nu[nu > speed / SPAN]))

    def where(self, nu: float) -> str:
        omega = float(self.time.omega(nu))
        return "at infinite frequency" if np.isinf(omega) else f"at frequency {omega:.6g}"


def resolving_grid(time: Time, poles: Array, order: int = 0) -> Array:
    """Frequencies that resolve these poles and their mirror images, and the ripple of a filter of this order."""
    warped = time.warp(poles.astype(complex))
    angles = np.linspace(0, np.pi / 2, 2 * max(order, len(poles)) + 2)[1:-1] if time.discrete else np.zeros(0)
    return frequency_grid(warped, PER_DECADE, np.tan(angles))


def adjoint(values: Array) -> Array:
    return values.conj().mT


def symmetric_part(M: Array) -> Array:
    return M / 2 + M.T / 2


def relative_error(values: Array, reference: Array, balanced: bool = True) -> float:
    """The largest error beside the peak of the reference, in the given units and, by default, in balanced ones too."""
    channels = channel_scale(abs(reference).max(axis=0))

    def error(units: Array | float) -> float:
        gap, size = (np.linalg.norm(F * units, axis=(1, 2)).max() for F in (values - reference, reference))
        return float(gap / size) if size else np.inf if gap else 0.0

    units = channels * channels[:, None]
    return max(error(units) if balanced else 0.0, error(units.min()))


def check_residual(what: str, values: Array, reference: Array) -> None:
    error = relative_error(values, reference)
    if not error <= RESIDUAL:
        raise FactorizationError(
            f"{what} of Pi is too ill-conditioned to compute: its relative residual is {error:.1e}, above {RESIDUAL:g}"
        )
