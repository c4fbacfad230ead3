"""Systems whose poles double precision cannot resolve, as an optimal controller's very fast poles make them.

The slow dynamics are then small differences of huge entries. A change of states that is carried out in high precision
separates the time scales, and leaves a block diagonal matrix that can be rounded without harm.
"""

from functools import cached_property
from typing import NamedTuple

import flint
import numpy as np
import scipy.linalg
import slycot
from scipy.linalg.lapack import dgebal, dtrsyl

from ..kernel.arb import high_precision
from ..kernel.interval import EPS
from ..kernel.timebase import Time
from .budget import CALL, OPERATION, spend
from .exact import as_exact, rational
from .freqresp import Response
from .poles import Poles, components, enclosed, midway
from .scaling import balancing_scale, power_of_two
from .statespace import Array, Realization

SEPARATED = 1e3 * EPS  # entries between two groups of poles that are left out, as a share of the faster one's rate
DECOUPLINGS = 5  # Newton steps that take those entries to rounding; two mostly do
ALIKE = 1.02  # blocks whose speeds differ by less are joined, since parting nearly equal poles amplifies rounding
ONE_SCALE = 10.0  # a block whose poles differ by more is parted further, while passes are left
RESOLVED = 10 * EPS  # a pole nearer to the boundary than this share of the largest entry may lie on it
ON_BOUNDARY = 4 * EPS  # the relative distance from it at which a pole whose mirror image is a pole lies on it
ROOT_ERROR = 2.0**-150  # relative, of a root in high precision
MOST_STATES = 300  # that are worked on in high precision, which takes a few seconds there
EXACT_STATES = 40  # up to which a characteristic polynomial in rational arithmetic takes under a tenth of a second
STIFF = 1e5  # the ratio of the largest entry to the slowest pole below which a change of states gains too little
ACCURATE = 1e-7  # the error of a pole, as a share of its distance from the boundary, that no tolerance notices
COUPLING = 100.0  # the largest entry of a transformation that splits two groups of poles; closer ones stay together
PASSES = 7  # each gains about ten digits, and the first few may only part some of the poles
INTEGRATOR = EPS / 100  # the share of the largest entry below which a separated pole is one in any coordinates


class StaticFeedback(NamedTuple):
    """A system whose inputs are N times its outputs, plus new ones. All five matrices count as exact."""

    A: Array
    B: Array
    C: Array
    D: Array
    N: Array

    def rounded(self) -> tuple[Array, Array]:
        """The closed loop's A, and a bound on the rounding error of each entry. Raises `LinAlgError` if ill-posed."""
        A, B, C, D, N = self
        if not N.any():
            return A, np.zeros(A.shape)
        inverse = np.linalg.inv(np.eye(len(N)) - N @ D)
        K = inverse @ N
        spread = abs(K) + abs(inverse) @ (abs(K) + abs(N) @ abs(D) @ abs(K))
        through = abs(B) @ spread @ abs(C)
        return A + B @ K @ C, 2 * EPS * (through + abs(A) * (through != 0))

    def among(self, states: Array, scale: Array) -> "StaticFeedback":
        """Only these states, divided by powers of two."""
        A, B, C, D, N = self
        rows = scale[:, None]
        return StaticFeedback(A[np.ix_(states, states)] / rows * scale, B[states] / rows, C[:, states] * scale, D, N)


class Separated(NamedTuple):
    """A system in the states z of x = T z. A is block diagonal but for `rest`, and its slowest block comes first."""

    A: Array
    B: Array
    C: Array
    T: Array
    rest: Array


def separated(system: StaticFeedback, discrete: bool) -> Separated:
    """The closed loop with its time scales separated, by the block diagonalization of Bavely and Stewart (1979)."""
    n = len(system.A)
    with high_precision() as exact:
        A, B, C, D, N = map(exact.of, system)
        if system.N.any():
            eye = np.eye(len(system.D))
            C, D = ((eye - D @ N).solve(M) for M in (C, D))
            A, B = A + B @ N @ C, B + B @ N @ D
        T = exact.of(np.eye(n))

        def change(X: Array) -> Array:
            nonlocal A, B, C, T
            spend(300 * CALL + n**2 * (3 * CALL + 1500 * n * OPERATION))
            moved = exact.of(X).solve(exact.join([A @ X, B], 1))
            A, B, C, T = moved[:, :n], moved[:, n:], C @ X, T @ X
            return A.mid

        for left in reversed(range(PASSES)):
            shift = discrete + midway(abs(np.linalg.eigvals(A.mid) - discrete))  # for the reason in `poles.schur`
            X, blocks = _block_basis(A.mid - discrete * np.eye(n), (A - shift * np.eye(n)).solve(np.eye(n)).mid)
            M = change(X)
            speeds = [abs(np.linalg.eigvals(M[np.ix_(own, own)]) - discrete) for own in _masks(blocks)]
            if left and any(each.max() > ONE_SCALE * each.min() for each in speeds):
                continue  # in badly scaled states, a pass may not dare to part fast and slow poles
            order, blocks = _by_speed(np.array([each.max() for each in speeds])[blocks])
            A, B, C, T = A[order, :][:, order], B[order, :], C[:, order], T[:, order]
            M = A.mid
            for _ in range(DECOUPLINGS):
                if apart := _are_apart(M := change(_decoupling(M, blocks)), blocks):
                    break
            if apart:
                break
        else:  # the entries between the blocks are too large to be left out
            blocks = 0 * blocks
        inside = blocks == blocks[:, None]
        return Separated(M * inside, B.mid, C.mid, T.mid, M * ~inside)


def _are_apart(A: Array, blocks: Array) -> bool:
    """Whether the entries between the blocks are lost in the rounding of the faster block."""
    inside = blocks == blocks[:, None]
    rates = ((abs(A) * inside).max(axis=1) * inside).max(axis=1)
    return bool((abs(A) * ~inside <= SEPARATED * np.maximum(rates, rates[:, None])).all())


def _by_speed(speeds: Array) -> tuple[Array, Array]:
    """The order of the states from slow to fast, and new numbers of their blocks, which join those of like speed."""
    order = np.argsort(speeds, kind="stable")
    return order, np.cumsum(np.r_[False, speeds[order][1:] > ALIKE * speeds[order][:-1]])


def _masks(blocks: Array) -> Array:
    return blocks == np.arange(blocks.max() + 1)[:, None]


def _decoupling(A: Array, blocks: Array) -> Array:
    """The change I + Y that removes, to first order, the small entries between the blocks of A."""
    inside = blocks == blocks[:, None]
    forms = (scipy.linalg.schur(A[np.ix_(own, own)]) for own in _masks(blocks))  # one of the whole would permute them
    S, U = (scipy.linalg.block_diag(*parts) for parts in zip(*forms, strict=True))
    rest, Y = U.T @ (A * ~inside) @ U, np.zeros(A.shape)
    for own in _masks(blocks) if blocks.any() else ():
        between = np.ix_(own, ~own)
        solved, scale, _ = dtrsyl(S[np.ix_(own, own)], S[np.ix_(~own, ~own)], -rest[between], isgn=-1)
        Y[between] = solved / scale
    return np.eye(len(A)) + U @ Y @ U.T


def _block_basis(A: Array, resolvent: Array) -> tuple[Array, Array]:
    """A basis in which A is nearly block diagonal, and the number of each state's block."""
    scale = balancing_scale(A)
    T, U = scipy.linalg.schur(resolvent / scale[:, None] * scale)
    _, X, lengths, _ = slycot.mb03rd(len(A), T, U, jobx="U", sort="N", pmax=COUPLING)
    return scale[:, None] * X, np.repeat(np.arange(len(lengths)), lengths)


class NominalResponse(Response):
    """The response of a loop that is closed around a constant gain N, accurate also where the loop is stiff.

    Attributes
    ----------
    system : the closed loop in the states that its response was computed in.
    mixing : `None` if these are the states of `shifted`, else the T for which those are T times these. `states` gives
        these states, not those of `shifted`.
    interconnection : the exact data of the closed loop, in the states of `shifted`.
    """

    def __init__(self, G: Realization, N: Array, shifted: Realization, scale: Array):
        """`shifted` is the closed loop in double precision, and `scale` times its states gives those of G."""
        super().__init__(shifted.A, shifted.B, shifted.C, shifted.D)
        self.system, self.mixing = shifted, None
        self.interconnection = StaticFeedback(G.A, G.B, G.C, G.D, N).among(np.arange(len(scale)), scale)
        if (found := resolved(self.interconnection, shifted, self.poles)) is not None:
            self.system, self.mixing = found
            super().__init__(self.system.A, self.system.B, self.system.C, shifted.D)

    @property
    def modes(self) -> tuple[Array, Array] | None:
        return super().modes if self.mixing is None else None

    @cached_property
    def enclosed_poles(self) -> Poles | None:
        """The poles with bounds on their errors, if `modes` gives them."""
        return None if self.modes is None else enclosed(*self.interconnection.rounded(), self.modes)


def resolved(system: StaticFeedback, rounded: Realization, poles: Array) -> tuple[Realization, Array] | None:
    """The closed loop with separate time scales, and the T of x = T z, if its `rounded` form blurs its `poles`."""
    boundary, size = Boundary(bool(rounded.dt), bool(rounded.dt)), abs(rounded.A).max(initial=0)
    speeds = abs(poles - boundary.at)
    if len(poles) > MOST_STATES or not ((speeds * STIFF < size) & (speeds > RESOLVED * size)).any():
        return None
    poles, errors = bounded_poles(system)
    if not (errors > ACCURATE * abs(boundary.beyond(poles))).any():
        return None
    A, B, C, T, _ = separated(system, boundary.discrete)
    if abs(boundary.beyond(np.linalg.eigvals(A))).min() < INTEGRATOR * size:
        return None
    units = 1 / power_of_two(abs(T).max(axis=0))
    return Realization(A / units[:, None] * units, B / units[:, None], C * units, rounded.D, rounded.dt), T * units


def bounded_poles(system: StaticFeedback, boundary: "Boundary | None" = None, share: float = 1.0) -> Poles:
    """The closed loop's poles. Raises `LinAlgError` if it is ill-posed.

    With a `boundary`, precision is raised for each group of states that may hold the slowest pole, until that pole's
    error is below a `share` of its distance from the boundary. A pole that is exactly on it gets the error 0.
    """
    A, doubt = system.rounded()
    groups = components(abs(A) + doubt)
    found, scales = [], []
    for states in groups:
        own = np.ix_(states, states)
        if len(states) == 1:
            scale, poles = np.ones(1), Poles(A[states, states], doubt[states, states])
        else:
            scale = dgebal(A[own], scale=1, permute=0)[3]
            poles = enclosed(A[own] / scale[:, None] * scale, doubt[own] / scale[:, None] * scale)
        found.append(poles)
        scales.append(scale)
    if boundary is not None and groups:
        least = max((boundary.beyond(poles.values) - poles.errors).max() for poles in found)
        for k, (values, errors) in enumerate(found):
            beyond = boundary.beyond(values)
            if ((beyond + errors >= least) & (errors > share * abs(beyond))).any() and (share < 1 or least < 0):
                found[k] = _refined(system.among(groups[k], scales[k]), boundary) or found[k]
    return Poles(*(np.concatenate([[], *column]) for column in zip(*found, strict=True))) if found else _NO_POLES


class Boundary(NamedTuple):
    """The circle |z| = `at` in discrete time, or the line Re s = `at`."""

    discrete: bool
    at: float

    @classmethod
    def of(cls, time: Time) -> "Boundary":
        return cls(time.discrete, time.rho if time.discrete else -time.decay)

    def beyond(self, poles: Array) -> Array:
        """How far each pole is on the slow side."""
        return (abs(poles) if self.discrete else poles.real) - self.at


def _refined(system: StaticFeedback, boundary: Boundary) -> Poles | None:
    if len(system.A) <= EXACT_STATES:
        return _exact_poles(system, boundary)
    if len(system.A) > MOST_STATES:
        return None
    A, *_, rest = separated(system, boundary.discrete)
    return enclosed(A, abs(rest) + EPS * abs(A))


def _exact_poles(system: StaticFeedback, boundary: Boundary) -> Poles:
    """The roots of the characteristic polynomial, formed in rational arithmetic.

    A root on the boundary is its own mirror image in it, so it is a root of the polynomial's greatest common divisor
    with its mirror image. Any other root of that divisor comes with a partner on the other side.
    """
    n = len(system.A)
    spend(n**2 * CALL * (5 + n**2 / 200))
    A, B, C, D, N = map(as_exact, system)
    if system.N.any():
        try:
            A += B * N * (as_exact(np.eye(len(system.D))) - D * N).solve(C)
        except ZeroDivisionError:
            raise np.linalg.LinAlgError("the loop is ill-posed") from None
    polynomial, at = A.charpoly(), rational(boundary.at)
    if boundary.discrete:
        mirrored = flint.fmpq_poly([c * at ** (2 * k) for k, c in enumerate(polynomial.coeffs())][::-1])
    else:
        mirrored = polynomial(flint.fmpq_poly([2 * at, -1]))
    common = polynomial.gcd(mirrored)
    paired, others = _roots(common), _roots(polynomial // common)
    on = abs(boundary.beyond(paired)) <= ON_BOUNDARY * abs(paired)
    while boundary.discrete and (inside := on & (boundary.beyond(paired) < 0)).any():
        paired[inside] *= 1 + EPS
    if not boundary.discrete:
        paired[on] = boundary.at + 1j * paired[on].imag
    values = np.concatenate([paired, others])
    errors = 2 * EPS * abs(values if boundary.discrete else values.real) + ROOT_ERROR * abs(values)
    errors[: len(on)][on] = 0
    return Poles(values, errors)


def _roots(polynomial: flint.fmpq_poly) -> Array:
    with high_precision():
        return np.array([complex(root) for root, count in polynomial.complex_roots() for _ in range(count)], complex)


_NO_POLES = Poles(np.zeros(0), np.zeros(0))
