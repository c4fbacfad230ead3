"""Multipliers: the frequency-domain weights Π of integral quadratic constraints."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import control as ct
import numpy as np
from scipy.linalg import block_diag

from ..kernel.timebase import Time
from ..numerics.statespace import Array, Realization, balance, common_dt, matrix, realization, realize, stacked
from . import improper, split
from . import j_spectral as riccati
from .fractions import transfer_factors
from .game import Game, game
from .pencil import Descriptor, refuse_boundary_poles
from .plot import default_frequencies, plot_multiplier
from .popov import FactorizationError, Popov, symmetric_part
from .positivity import is_positive


@dataclass(frozen=True, eq=False, init=False)
class Multiplier:
    """Π = Ψ~ M Ψ. An operator w = Δ(v) satisfies its IQC if the sum or integral of r'Mr is ≥ 0, with r = Ψ (v, w).

    `Pi` is a constant matrix, a `StateSpace` or a `TransferFunction`, which may be improper or a noncausal FIR filter.
    It must be Hermitian and without poles on the unit circle or the imaginary axis. Its first `nv` channels are v.
    The IQC is taken as soft, with no known rate; `from_factors` declares more.

    >>> z = ct.tf("z")
    >>> Pi = Multiplier(ct.combine_tf([[3 - z - 1 / z, 0], [0, -1]]), nv=1)
    >>> Pi
    <Multiplier: nv=1, nw=1, 1 state, dt=True, soft>
    >>> Pi(-1).real.tolist(), Pi.is_pn(strict=True)
    ([[5.0, 0.0], [0.0, -1.0]], True)
    """

    psi: Realization
    M: Array
    nv: int
    hard: bool
    rho: float | None
    decay: float | None
    derivative: bool = False

    __array_ufunc__ = None  # so that a NumPy number times a multiplier is a multiplier

    def __init__(self, Pi: Any, nv: int):
        if isinstance(Pi, ct.TransferFunction):
            _channels(nv, Pi.shape)
            psi, M, derivative = transfer_factors(Pi, nv)
            self._set(psi, M, nv, derivative)
            return
        system = realize(Pi, "Pi")
        _channels(nv, system.D.shape)
        descriptor = Descriptor(np.eye(len(system.A)), system.A, system.B, system.C, system.D)
        self._set(*split.as_factors(*split.split_descriptor(descriptor, Time(system.dt or 0))), nv)

    @classmethod
    def from_factors(
        cls,
        psi: Any,
        M: Any,
        nv: int,
        *,
        hard: bool = False,
        rho: float | None = None,
        decay: float | None = None,
        derivative: bool = False,
    ) -> "Multiplier":
        """Π = Ψ~ M Ψ, from a system or a constant matrix `psi` with the inputs (v, w). A stable one is kept as it is.

        The keywords are the caller's claims about Δ, which nothing can check. `hard`: the sum or integral of r'Mr is
        ≥ 0 over every finite horizon. `rho` (discrete) or `decay` (continuous): the IQC, weighted by rho^(-2k) or
        exp(2 decay t), holds at this rate and every slower one; `rho=0` or `decay=inf` says at all rates, as a
        pointwise constraint does. With `derivative`, `psi` is continuous and has nv more inputs, which take dv/dt.
        An improper `TransferFunction` gets those inputs by itself, or in discrete time the delay that makes it causal.

        >>> Multiplier.from_factors([[2, -1], [1, 1]], [[0, 1], [1, 0]], nv=1, hard=True, rho=0)
        <Multiplier: nv=1, nw=1, static, hard at all rates>
        """
        if isinstance(psi, ct.TransferFunction) and not derivative:
            _channels(nv, (psi.ninputs, psi.ninputs))
            psi, derivative = improper.proper_filter(psi, nv)
        psi, M = realize(psi, "psi"), matrix(M, "M")
        outputs, inputs = psi.D.shape
        if M.shape != (outputs, outputs):
            raise ValueError(f"M has the shape {M.shape}, and it must be square with the {outputs} outputs of psi")
        for name, flag in (("hard", hard), ("derivative", derivative)):
            if not isinstance(flag, bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {flag!r}")
        _channels(nv, (inputs, inputs))
        if derivative:
            _channels(nv, (inputs - nv, inputs - nv))
            common_dt(psi.dt, 0, what="psi and the derivative of v")
        split.check_hermitian(M[None], "M is not symmetric, so Pi is not Hermitian")
        rho, decay = _rates(rho, decay, 0 if derivative else psi.dt)
        if len(psi.A):
            A, time = balance(psi)[0].A, Time(psi.dt or 0)
            poles = np.linalg.eigvals(A)
            refuse_boundary_poles(np.eye(len(A)), A, poles, time, "psi")
            if not time.holds(poles).all():
                if hard or rho is not None or decay is not None:
                    raise ValueError("psi is unstable, and an IQC that is hard or has a rate needs a stable filter")
                psi, M = split.as_factors(*split.split_unstable_factors(psi, symmetric_part(M)))
        return object.__new__(cls)._set(psi, M, nv, derivative, hard, rho, decay)

    @classmethod
    def from_descriptor(cls, E: Any, A: Any, B: Any, C: Any, D: Any, nv: int, dt: float) -> "Multiplier":
        """Π = C (zE - A)⁻¹ B + D, where E may be singular. `dt` is 0 in continuous time."""
        if np.isscalar(D) and D == 0:
            D = np.zeros((len(matrix(C, "matrix C of Pi")), matrix(B, "matrix B of Pi").shape[1]))
        system, E = realization(A, B, C, D, dt, "Pi"), matrix(E, "matrix E of Pi")
        if E.shape != system.A.shape and (E.size or system.A.size):
            raise ValueError(f"the sizes of Pi do not match: E is {E.shape} and A is {system.A.shape}")
        _channels(nv, system.D.shape)
        parts = split.split_descriptor(Descriptor(E, system.A, system.B, system.C, system.D), Time(dt or 0))
        return object.__new__(cls)._set(*split.as_factors(*parts), nv)

    def _set(
        self,
        psi: Realization,
        M: Array,
        nv: int,
        derivative: bool = False,
        hard: bool = False,
        rho: float | None = None,
        decay: float | None = None,
    ) -> "Multiplier":
        dt = 0 if derivative else psi.dt if len(psi.A) else None
        psi, M = realization(psi.A, psi.B, psi.C, psi.D, dt, "psi"), matrix(symmetric_part(M), "M")
        vars(self).update(psi=psi, M=M, nv=int(nv), hard=bool(hard), rho=rho, decay=decay, derivative=bool(derivative))
        return self

    @property
    def nw(self) -> int:
        return self.psi.D.shape[1] - self.nv * (1 + self.derivative)

    @property
    def dt(self) -> float | None:
        """The timebase, as in python-control. `None` for a static multiplier, which fits any."""
        return self.psi.dt

    def holds_at(self, rho: float | None = None, decay: float | None = None) -> bool:
        """Whether the IQC is declared to hold at this rate. It always holds at `rho=1` or `decay=0`."""
        rho, decay = _rates(rho, decay, None)
        by_rho = rho is None or rho >= (1 if self.rho is None else self.rho)
        return by_rho and (decay is None or decay <= (self.decay or 0))

    def __call__(self, z: Any) -> Array:
        """Π at a point z or s of the complex plane, or at several, indexed (row, column, point)."""
        points = np.atleast_1d(np.asarray(z, complex))
        if points.ndim != 1 or (np.isnan(points) & ~np.isinf(points)).any():
            raise ValueError("Pi is evaluated at one complex number or a flat list of them, none of them NaN")
        if self.derivative and np.isinf(points).any():
            raise ValueError("Pi has Popov terms, so it is unbounded at infinity")
        popov, m = Popov(self.psi, self.M), self.nv + self.nw
        mirrored = -points
        if self.dt:
            mirrored = np.where(np.isinf(points), 0, np.inf).astype(complex)
            np.divide(1, points, out=mirrored, where=(points != 0) & ~np.isinf(points))
        try:
            left, right = popov.filter(mirrored), popov.filter(points)
        except np.linalg.LinAlgError as error:
            raise ValueError("Pi cannot be evaluated at one of its poles") from error
        if self.derivative:
            left[:, :, : self.nv] += mirrored[:, None, None] * left[:, :, m:]
            right[:, :, : self.nv] += points[:, None, None] * right[:, :, m:]
        values = left[:, :, :m].mT @ self.M @ right[:, :, :m]
        return values.transpose(1, 2, 0) if np.ndim(z) else values[0]

    def frequency_response(self, omega: Any = None) -> ct.FrequencyResponseData:
        """Π at frequencies in radians per time unit, which are sorted. It unpacks to magnitude, phase and frequency."""
        omega = default_frequencies(self.psi) if omega is None else np.sort(matrix(omega, "omega").ravel())
        values = self(np.exp(1j * omega * self.dt) if self.dt else 1j * omega)
        labels = [f"v[{i}]" for i in range(self.nv)] + [f"w[{i}]" for i in range(self.nw)]
        return ct.FrequencyResponseData(
            values, omega, dt=self.dt, return_magphase=True, inputs=labels, outputs=labels, plot_type="bode"
        )

    def plot(self, ax: Any = None, omega: Any = None) -> ct.ControlPlot:
        """Draw the entries and the eigenvalues of Π over frequency, on two axes or on one."""
        return plot_multiplier(self.frequency_response(omega), ax)

    def __add__(self, other: "Multiplier") -> "Multiplier":
        """The sum is hard if both are, and holds at the rates at which both hold."""
        if isinstance(other, int) and other == 0:  # the start of sum()
            return self
        if not isinstance(other, Multiplier):
            raise TypeError(
                f"only a Multiplier can be added to one, not {type(other).__name__}; use Multiplier(Pi, nv)"
            )
        if (self.nv, self.nw) != (other.nv, other.nw):
            raise ValueError(f"the multipliers' sizes (nv, nw) differ: {self.nv, self.nw} and {other.nv, other.nw}")
        dt = common_dt(self.dt, other.dt, what="the multipliers")
        rho = None if self.rho is None or other.rho is None else max(self.rho, other.rho)
        decay = None if self.decay is None or other.decay is None else min(self.decay, other.decay)
        psi, M = stacked(self.psi, other.psi, dt), block_diag(self.M, other.M)
        derivative, hard = self.derivative or other.derivative, self.hard and other.hard
        return object.__new__(type(self))._set(psi, M, self.nv, derivative, hard, rho, decay)

    __radd__ = __add__

    def __mul__(self, factor: float) -> "Multiplier":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        if not 0 < factor < math.inf:
            raise ValueError(f"a multiplier can be scaled only by a positive finite number, not {factor}")
        M = float(factor) * self.M
        return object.__new__(type(self))._set(self.psi, M, self.nv, self.derivative, self.hard, self.rho, self.decay)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Multiplier":
        return self * (1 / divisor if divisor else math.inf) if isinstance(divisor, numbers.Real) else NotImplemented

    def scaled(self, rho: float | None = None, decay: float | None = None) -> "Multiplier":
        """The multiplier for the exponentially weighted signals (Theorem 4): Ψ(rho z) or Ψ(s - decay), with the same M.

        It keeps the declarations if this one is declared to hold at that rate, and has none otherwise.
        """
        rho, decay = _rates(rho, decay, self.dt)
        if (rho is None) == (decay is None):
            raise ValueError("scaled() needs either rho, with 0 < rho <= 1, or a finite decay >= 0")
        time, psi, m = Time(self.dt or 0, rho or 1.0, decay or 0.0), self.psi, self.nv + self.nw
        if not time.holds(Popov(psi, self.M).poles).all():
            raise ValueError("the filter has a pole that is not faster than this rate, so the scaled one is unstable")
        inputs = np.eye(psi.D.shape[1])
        inputs[m:, : self.nv] = -time.decay * np.eye(len(inputs) - m, self.nv)
        A = psi.A / time.rho + time.decay * np.eye(len(psi.A))
        psi = Realization(A, psi.B @ inputs / time.rho, psi.C, psi.D @ inputs, psi.dt)
        if not self.holds_at(rho, decay):
            return object.__new__(type(self))._set(psi, self.M, self.nv, self.derivative)
        rho = None if self.rho is None else self.rho / time.rho
        decay = None if self.decay is None else self.decay - time.decay
        return object.__new__(type(self))._set(psi, self.M, self.nv, self.derivative, self.hard, rho, decay)

    def is_pn(self, strict: bool = False) -> bool:
        """Whether Π11 ⪰ 0 and Π22 ⪯ 0 at every frequency, infinity included (Definition 8); with `strict`, ≻ and ≺.

        The frequencies that decide are eigenvalues of a pencil, so no notch is too narrow. A value counts as zero
        only if it is within rounding of the terms that it is summed from, so the answer does not depend on units.
        """
        if not is_positive(self.psi, -self.M, slice(self.nv, self.nv + self.nw), strict):
            return False
        if self.derivative:
            return improper.is_positive_in_v(self.psi, self.M, self.nv, strict)
        return is_positive(self.psi, self.M, slice(self.nv), strict)

    def split(self) -> tuple[ct.StateSpace, Array]:
        """`(stable, R)` with Π = stable + stable~ + R, and `stable` strictly proper and stable (Lemma 3)."""
        self._refuse_derivative("split")
        stable, R = split.split_factors(self.psi, self.M)
        return stable.system(), R

    def factors(self) -> tuple[ct.StateSpace | ct.TransferFunction, Array]:
        """`(psi, M)` with Π = Ψ~ M Ψ and Ψ stable. With Popov terms, Ψ is an improper `TransferFunction`."""
        return improper.as_transfer_function(self.psi, self.nv) if self.derivative else self.psi.system(), self.M.copy()

    def j_spectral(self, eps: float | None = None, gain: float = 1.0) -> tuple[ct.StateSpace, Array]:
        """`(psi, J)` with Π = Ψ~ J Ψ, J = diag(I, -I), and Ψ square, stable and stably invertible (Lemma 12).

        The relative residual is checked to be at most 1e-8. For a PN multiplier these factors give a hard IQC.
        One that is PN but not strictly may have no exact factor; by default it is then moved to a strictly PN one
        within that residual. `eps=0` forbids the move. `eps > 0` factors Π + eps diag(gain² I, -I), an IQC of every
        Δ that satisfies Π and has at most that gain. `FactorizationError` says why a factor does not exist.

        >>> psi, J = Multiplier([[4, 0], [0, -1]], nv=1).j_spectral()
        >>> (psi.D.T @ J @ psi.D).tolist()
        [[4.0, 0.0], [0.0, -1.0]]
        """
        self._refuse_derivative("J-spectral factorization")
        if not (0 <= _number(eps or 0, "eps") < math.inf and 0 < _number(gain, "gain") < math.inf):
            raise ValueError(f"eps must be finite and >= 0, and gain finite and > 0, not {eps} and {gain}")
        psi, M = self.psi, self.M
        if eps:
            psi, M = riccati.perturbed(psi, M, float(eps) * np.repeat([float(gain) ** 2, -1.0], [self.nv, self.nw]))
        try:
            factor, J = riccati.j_spectral(psi, M, self.nv)
        except FactorizationError as error:
            if eps is not None or not riccati.is_nearly_pn(psi, M, self.nv):
                raise
            try:
                factor, J = riccati.nearby_j_spectral(psi, M, self.nv)
            except FactorizationError:
                raise FactorizationError(f"{error}. It is PN, so try j_spectral(eps=...) with a small eps") from None
        return factor.system(), J

    def game(self) -> Game:
        """The game of Lemmas 9 to 11 for these factors: its upper and lower values, X, K and the Nash inputs."""
        self._refuse_derivative("game")
        return game(self.psi, self.M, self.nv)

    def _refuse_derivative(self, what: str) -> None:
        if self.derivative:
            raise FactorizationError(
                f"Pi has Popov terms in dv/dt, so it is improper and has no {what}. It has one after a lag on v: "
                "take psi, M = Pi.factors(), multiply the columns of v by 1 / (s + a), and call from_factors"
            )

    def _data(self) -> tuple[Any, ...]:
        arrays = (self.psi.A, self.psi.B, self.psi.C, self.psi.D, self.M)
        declared = (self.dt, self.nv, self.hard, self.rho, self.decay, self.derivative)
        return *declared, *((M.shape, (M + 0.0).tobytes()) for M in arrays)

    def __eq__(self, other: object) -> bool:
        """Whether the factors and the declarations are the same, as they are in a copy."""
        return self._data() == other._data() if isinstance(other, Multiplier) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._data())

    def __repr__(self) -> str:
        n = len(self.psi.A)
        states = f"{n} state{'s' * (n != 1)}, dt={self.dt}" if n else "static"
        rate = "".join(f" to {name}={r:g}" for name, r in (("rho", self.rho), ("decay", self.decay)) if r is not None)
        kind = ("hard" if self.hard else "soft") + (" at all rates" if self.rho == 0 else rate)
        return f"<Multiplier: nv={self.nv}, nw={self.nw}, {states}{', with dv/dt' * self.derivative}, {kind}>"


def _channels(nv: Any, shape: tuple[int, ...]) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"Pi must be square, and it has {shape[0]} outputs and {shape[1]} inputs")
    if isinstance(nv, bool) or not isinstance(nv, numbers.Integral):
        raise TypeError(f"nv must be an integer, the number of entries of v, not {nv!r}")
    if not 0 < int(nv) < shape[0]:
        raise ValueError(f"nv={nv} must leave at least one of the {shape[0]} channels of Pi to each of v and w")


def _number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return float(value)


def _rates(rho: Any, decay: Any, dt: float | None) -> tuple[float | None, float | None]:
    """The checked rates. "At all rates" fits both timebases, so it comes back as both rho=0 and decay=inf."""
    if rho is not None and not 0 <= (rho := _number(rho, "rho")) <= 1:
        raise ValueError(f"rho must be between 0 and 1, not {rho}")
    if decay is not None and not (decay := _number(decay, "decay")) >= 0:
        raise ValueError(f"decay must not be negative or NaN, and it is {decay}")
    if (rho, decay) in ((0, None), (None, math.inf), (0, math.inf)):
        return 0.0, math.inf
    if rho is not None and decay is not None:
        if rho != 1 and decay != 0:
            raise ValueError("give rho (discrete time) or decay (continuous time), not both")
        rho, decay = (rho, None) if decay == 0 and (dt != 0 or rho != 1) else (None, decay)
    if dt is not None and (decay if dt else rho) is not None:
        raise ValueError(
            "this multiplier is " + ("discrete, so its rate is rho" if dt else "continuous, so its rate is decay")
        )
    return rho, decay
