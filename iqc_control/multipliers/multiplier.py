"""Multipliers: the frequency-domain weights Π of integral quadratic constraints."""

import math
import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import control as ct
import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from ..kernel.timebase import Time
from ..numerics.statespace import Array, Realization, balance, common_dt, realization, realize, stacked
from ..numerics.validation import count, flag, matrix, number, positive, sample_time
from . import improper, split
from . import j_spectral as riccati
from .fractions import transfer_factors
from .game import Game, game
from .nearby import is_nearly_pn, nearby_j_spectral
from .pencil import Descriptor, refuse_boundary_poles
from .plot import default_frequencies, labelled_response, plot_multiplier
from .popov import FactorizationError, PopovFunction, symmetric_part
from .positivity import is_positive

if TYPE_CHECKING:
    from ..numerics.drawing import AxesLike


@dataclass(frozen=True, eq=False, init=False)
class Multiplier:
    """The frequency-domain weight Π of an integral quadratic constraint (IQC), stored as Ψ~ M Ψ with a stable filter Ψ.

    An operator w = Δ(v) satisfies the IQC if the sum or integral of r'Mr is not negative, where r = Ψ (v, w).

    Parameters
    ----------
    Pi : matrix, StateSpace or TransferFunction
        Hermitian, and without poles on the unit circle or the imaginary axis. It may be a noncausal FIR filter, and in
        continuous time it may have Popov terms.
    nv : int
        How many of its channels are v. They come first.
    hard, rho, decay : optional
        Your claims about Δ, as in `from_factors`. They are about the split Π = S + S~ + R with S stable and strictly
        proper, which gives r'Mr = 2 u'(S u) + u'R u for u = (v, w). At a rate the weight is thus S(ρz) + S(ρz)* + R on
        the unit circle, as in the ρ-IQCs of Boczar, Lessard and Recht. By default the IQC is soft and has no rate.

    Attributes
    ----------
    psi, M : the filter's matrices and the symmetric weight; `factors` gives them as a system and an array.
    nv, nw, dt : the sizes of v and w, and the timebase.
    hard, rho, decay : the claims.
    derivative : whether the filter has `nv` more inputs, which take dv/dt.

    Raises
    ------
    ValueError
        If `Pi` is not square or not Hermitian, or has a pole on the boundary.

    References
    ----------
    A. Megretski and A. Rantzer, "System analysis via integral quadratic constraints", 1997.

    R. Boczar, L. Lessard and B. Recht, "Exponential convergence bounds using integral quadratic constraints", 2015.

    B. Hu, "A Robust Control Perspective on Optimization of Strongly-Convex Functions", PhD thesis, 2016.
    Remark 5 is on rates. The methods cite its lemmas.

    Examples
    --------
    >>> z = ct.tf("z")
    >>> Pi = Multiplier(ct.combine_tf([[3 - z - 1 / z, 0], [0, -1]]), nv=1)
    >>> Pi
    <Multiplier: nv=1, nw=1, 1 state, dt=True, soft>
    >>> Pi(-1).real.tolist(), Pi.is_pn(strict=True)
    ([[5.0, 0.0], [0.0, -1.0]], True)

    A monotone map satisfies the Zames-Falb IQC with the tap 0.64 at every rate from 0.8 to 1:

    >>> Multiplier(ct.combine_tf([[0, 1 - 0.64 * z], [1 - 0.64 / z, 0]]), nv=1, rho=0.8)
    <Multiplier: nv=1, nw=1, 1 state, dt=True, soft to rho=0.8>
    """

    tag = "multiplier/1"

    psi: Realization
    M: Array
    nv: int
    hard: bool
    rho: float | None
    decay: float | None
    derivative: bool = False

    __array_ufunc__ = None  # so that a NumPy number times a multiplier is a multiplier

    def __init__(
        self,
        Pi: ct.LTI | ArrayLike,
        nv: int,
        *,
        hard: bool = False,
        rho: float | None = None,
        decay: float | None = None,
    ):
        if isinstance(Pi, ct.TransferFunction):
            nv = _channels(nv, Pi.shape)
            psi, M, derivative = transfer_factors(Pi, nv)
            dt = Pi.dt
        else:
            system = realize(Pi, "Pi")
            nv, dt, derivative = _channels(nv, system.D.shape), system.dt, False
            descriptor = Descriptor(np.eye(len(system.A)), system.A, system.B, system.C, system.D)
            psi, M = split.as_factors(*split.split_descriptor(descriptor, Time(dt or 0)))
        self._set(
            psi, M, nv, derivative, flag(hard, "hard"), *_rates(rho, decay, dt if len(psi.A) or derivative else None)
        )

    @classmethod
    def _from_fields(cls, **fields: Any) -> "Multiplier":
        return cls.from_factors(**fields)

    @classmethod
    def from_factors(
        cls,
        psi: ct.LTI | Realization | ArrayLike,
        M: ArrayLike,
        nv: int,
        *,
        hard: bool = False,
        rho: float | None = None,
        decay: float | None = None,
        derivative: bool = False,
    ) -> "Multiplier":
        """Build Π = Ψ~ M Ψ from its factors.

        The keywords `hard`, `rho` and `decay` are your claims about Δ. Nothing can check them, and proofs rest on them.

        Parameters
        ----------
        psi : matrix, StateSpace or TransferFunction
            The filter, with the inputs (v, w). A stable one is kept as it is, and an unstable one is refactored. An
            improper one gets inputs for dv/dt, or in discrete time the delay that makes it causal.
        M : matrix
            The symmetric weight on the outputs r of `psi`.
        nv : int
            How many entries v has.
        hard : bool, optional
            Whether the sum or integral of r'Mr is not negative over every finite horizon.
        rho, decay : float, optional
            The IQC, weighted by rho^(-2k) in discrete time or by exp(2 decay t) in continuous time, holds at this rate
            and at every slower one. `rho=0` or `decay=math.inf` says at all rates, as a pointwise constraint does.
        derivative : bool, optional
            Whether `psi` is continuous and has `nv` more inputs, which take dv/dt.

        Returns
        -------
        Multiplier

        Raises
        ------
        ValueError
            If the sizes do not match, `M` is not symmetric, `psi` has a pole on the boundary, or a claim is made with
            an unstable `psi`.

        Examples
        --------
        >>> Multiplier.from_factors([[2, -1], [1, 1]], [[0, 1], [1, 0]], nv=1, hard=True, rho=0)
        <Multiplier: nv=1, nw=1, static, hard at all rates>
        """
        hard, derivative = flag(hard, "hard"), flag(derivative, "derivative")
        if isinstance(psi, ct.TransferFunction) and not derivative:
            psi, derivative = improper.proper_filter(psi, _channels(nv, (psi.ninputs, psi.ninputs)))
        psi, M = realize(psi, "psi"), matrix(M, "M")
        outputs, inputs = psi.D.shape
        if M.shape != (outputs, outputs):
            raise ValueError(f"M has the shape {M.shape}, and it must be square with the {outputs} outputs of psi")
        nv = _channels(nv, (inputs, inputs))
        if derivative:
            _channels(nv, (inputs - nv, inputs - nv))
            common_dt(psi.dt, 0, what="psi and the derivative of v")
        split.check_hermitian(M[None], "M is not symmetric, so Pi is not Hermitian")
        rho, decay = _rates(rho, decay, 0 if derivative else psi.dt)
        is_register = psi.dt and not np.triu(psi.A).any()  # all poles are at z = 0, however long it is
        if len(psi.A) and not is_register:
            A, time = balance(psi)[0].A, Time(psi.dt or 0)
            poles = np.linalg.eigvals(A)
            refuse_boundary_poles(np.eye(len(A)), A, poles, time, "psi")
            if not time.holds(poles).all():
                if hard or rho is not None or decay is not None:
                    raise ValueError("psi is unstable, and an IQC that is hard or has a rate needs a stable filter")
                psi, M = split.as_factors(*split.split_unstable_factors(psi, symmetric_part(M)))
        return object.__new__(cls)._set(psi, M, nv, derivative, hard, rho, decay)

    @classmethod
    def from_descriptor(
        cls, E: ArrayLike, A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike, nv: int, dt: float
    ) -> "Multiplier":
        """Build Π = C (zE - A)⁻¹ B + D from a descriptor system.

        Parameters
        ----------
        E, A, B, C, D : matrix
            `E` may be singular, as it is for a noncausal FIR filter. `D` may be 0.
        nv : int
            How many of the channels are v. They come first.
        dt : float or True
            The timebase: 0 in continuous time.

        Returns
        -------
        Multiplier
            It is soft and has no rate.

        Raises
        ------
        ValueError
            If the sizes do not match, or Π is not Hermitian or has a pole on the boundary.

        Examples
        --------
        Π₁₁ = 1 / (s + 1) - 1 / (s - 1), which is 2 / (1 + ω²):

        >>> A, B, C = np.diag([-1, 1]), [[1, 0], [1, 0]], [[1, -1], [0, 0]]
        >>> Multiplier.from_descriptor(np.eye(2), A, B, C, np.diag([0, -1]), nv=1, dt=0)(1j).real.round(9).tolist()
        [[1.0, 0.0], [0.0, -1.0]]
        """
        dt = sample_time(dt)
        if np.isscalar(D) and D == 0:
            D = np.zeros((len(matrix(C, "matrix C of Pi")), matrix(B, "matrix B of Pi").shape[1]))
        system, E = realization(A, B, C, D, dt, "Pi"), matrix(E, "matrix E of Pi")
        if E.shape != system.A.shape and (E.size or system.A.size):
            raise ValueError(f"the sizes of Pi do not match: E is {E.shape} and A is {system.A.shape}")
        nv = _channels(nv, system.D.shape)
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
        """How many entries w has."""
        return self.psi.D.shape[1] - self.nv * (1 + self.derivative)

    @property
    def dt(self) -> float | None:
        """The timebase, as in python-control. `None` for a static multiplier, which fits any."""
        return self.psi.dt

    def holds_at(self, rho: float | None = None, decay: float | None = None) -> bool:
        """Tell whether the IQC is declared to hold at a rate.

        Parameters
        ----------
        rho, decay : float, optional
            The rate in discrete or in continuous time.

        Returns
        -------
        bool
            Always true at `rho=1` or `decay=0`.

        Examples
        --------
        >>> Pi = Multiplier(np.diag([1, -1]), nv=1, rho=0.8)
        >>> Pi.holds_at(rho=0.9), Pi.holds_at(rho=0.7)
        (True, False)
        """
        rho, decay = _rates(rho, decay, None)
        by_rho = rho is None or rho >= (1 if self.rho is None else self.rho)
        return by_rho and (decay is None or decay <= (self.decay or 0))

    def __call__(self, z: ArrayLike) -> Array:
        """Evaluate Π at points of the complex plane.

        Parameters
        ----------
        z : complex or list of complex
            Values of z or s.

        Returns
        -------
        ndarray
            A matrix for one point. For a list it is indexed (row, column, point), as in python-control.

        Raises
        ------
        ValueError
            At a pole of Π.

        Examples
        --------
        >>> Multiplier(np.diag([4, -1]), nv=1)([1j, 2j, 3j]).shape
        (2, 2, 3)
        """
        if np.asarray(z).dtype.kind not in "iufc":
            raise TypeError(f"z must be a complex number or a flat list of them, not {z!r}")
        points = np.atleast_1d(np.asarray(z, complex))
        if points.ndim != 1 or (np.isnan(points) & ~np.isinf(points)).any():
            raise ValueError("Pi is evaluated at one complex number or a flat list of them, none of them NaN")
        if self.derivative and np.isinf(points).any():
            raise ValueError("Pi has Popov terms, so it is unbounded at infinity")
        popov, m = PopovFunction(self.psi, self.M), self.nv + self.nw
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

    def frequency_response(self, omega: ArrayLike | None = None) -> ct.FrequencyResponseData:
        """Evaluate Π on the unit circle or the imaginary axis.

        Parameters
        ----------
        omega : array_like, optional
            Frequencies in radians per time unit; they are sorted. By default, a range that resolves every pole.

        Returns
        -------
        control.FrequencyResponseData
            It unpacks to magnitude, phase and frequency.

        Examples
        --------
        >>> magnitude, phase, omega = Multiplier(np.diag([4, -1]), nv=1).frequency_response([0.1, 1])
        >>> magnitude[0, 0].tolist()
        [4.0, 4.0]
        """
        omega = default_frequencies(self.psi) if omega is None else np.sort(matrix(omega, "omega").ravel())
        values = self(np.exp(1j * omega * self.dt) if self.dt else 1j * omega)
        return labelled_response(values, omega, self.nv, self.dt)

    def plot(self, ax: "AxesLike" = None, omega: ArrayLike | None = None) -> ct.ControlPlot:
        """Draw the entries and the eigenvalues of Π over frequency.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            Two axes, or one for both. By default a new figure has two.
        omega : array_like, optional
            Frequencies, as in `frequency_response`.

        Returns
        -------
        control.ControlPlot

        Examples
        --------
        >>> Multiplier(np.diag([4, -1]), nv=1).plot().axes.size
        2
        """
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
        if isinstance(factor, bool) or not isinstance(factor, numbers.Real):
            return NotImplemented
        if not 0 < factor < math.inf:
            raise ValueError(f"a multiplier can be scaled only by a positive finite number, not {factor}")
        M = float(factor) * self.M
        return object.__new__(type(self))._set(self.psi, M, self.nv, self.derivative, self.hard, self.rho, self.decay)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Multiplier":
        return self * (1 / divisor if divisor else math.inf) if isinstance(divisor, numbers.Real) else NotImplemented

    def scaled(self, rho: float | None = None, decay: float | None = None) -> "Multiplier":
        """Give the multiplier for exponentially weighted signals (thesis Theorem 4).

        Parameters
        ----------
        rho, decay : float
            The rate in discrete or in continuous time. Give one of them.

        Returns
        -------
        Multiplier
            With the filter Ψ(rho z) or Ψ(s - decay) and the same M. It keeps the claims if this multiplier is declared
            to hold at that rate, and has none otherwise.

        Raises
        ------
        ValueError
            If a pole of the filter is not faster than the rate.

        Examples
        --------
        >>> psi = ct.ss(0.4, [[1, 0]], [[1], [0]], [[0, 0], [0, 1]], dt=True)
        >>> Multiplier.from_factors(psi, np.diag([1, -1]), nv=1).scaled(rho=0.8).psi.A
        array([[0.5]])
        """
        rho, decay = _rates(rho, decay, self.dt)
        if (rho is None) == (decay is None):
            raise ValueError("scaled() needs either rho, with 0 < rho <= 1, or a finite decay >= 0")
        time, psi, m = Time(self.dt or 0, rho or 1.0, decay or 0.0), self.psi, self.nv + self.nw
        if not time.holds(PopovFunction(psi, self.M).poles).all():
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
        """Test whether Π is positive-negative (PN): Π₁₁ ⪰ 0 and Π₂₂ ⪯ 0 at every frequency (thesis Definition 8).

        The frequencies that decide are eigenvalues of a pencil, so no notch is too narrow. A value counts as zero only
        if it is within rounding of the terms that it is summed from, so the answer does not depend on units.

        Parameters
        ----------
        strict : bool, optional
            Whether to ask for ≻ and ≺, at infinite frequency too.

        Returns
        -------
        bool

        Examples
        --------
        >>> passive = Multiplier([[0, 1], [1, 0]], nv=1)
        >>> passive.is_pn(), passive.is_pn(strict=True)
        (True, False)
        """
        strict = flag(strict, "strict")
        if not is_positive(self.psi, -self.M, slice(self.nv, self.nv + self.nw), strict):
            return False
        if self.derivative:
            return improper.is_positive_in_v(self.psi, self.M, self.nv, strict)
        return is_positive(self.psi, self.M, slice(self.nv), strict)

    def split(self) -> tuple[ct.StateSpace, Array]:
        """Split Π into a stable part, its adjoint and a constant (thesis Lemma 3).

        Returns
        -------
        stable : StateSpace
            Strictly proper and stable, with Π = stable + stable~ + R.
        R : ndarray

        Raises
        ------
        FactorizationError
            If Π has Popov terms, or the split is too ill-conditioned for a relative error of 1e-8.

        Examples
        --------
        >>> z = ct.tf("z")
        >>> stable, R = Multiplier(ct.combine_tf([[3 - z - 1 / z, 0], [0, -1]]), nv=1).split()
        >>> stable(2).real.tolist(), R.tolist()
        ([[-0.5, 0.0], [0.0, 0.0]], [[3.0, 0.0], [0.0, -1.0]])
        """
        self._refuse_derivative("split")
        stable, R = split.split_factors(self.psi, self.M)
        return stable.system(), R

    def factors(self) -> tuple[ct.StateSpace | ct.TransferFunction, Array]:
        """Give the stored factors of Π = Ψ~ M Ψ.

        Returns
        -------
        psi : StateSpace or TransferFunction
            Stable. With Popov terms it is an improper `TransferFunction`.
        M : ndarray

        Raises
        ------
        FactorizationError
            If Π has Popov terms and its order is too high for a `TransferFunction`.

        Examples
        --------
        >>> psi, M = Multiplier.from_factors([[2, -1], [0, 1]], [[0, 1], [1, 0]], nv=1).factors()
        >>> (psi.D.T @ M @ psi.D).tolist()
        [[0.0, 2.0], [2.0, -2.0]]
        """
        return improper.as_transfer_function(self.psi, self.nv) if self.derivative else self.psi.system(), self.M.copy()

    def j_spectral(self, eps: float | None = None, gain: float = 1.0) -> tuple[ct.StateSpace, Array]:
        """Compute the J-spectral factorization Π = Ψ~ J Ψ (thesis Lemma 12).

        For a PN multiplier these factors give a hard IQC.

        Parameters
        ----------
        eps : float, optional
            What happens if Π is PN but not strictly so, and has no factor. By default a strictly PN multiplier next to
            it is factored: within 1e-8 of its peak where double precision allows that, and otherwise within 1e-6.
            `eps=0` forbids this. With `eps > 0`, Π + eps diag(gain² I, -I) is factored.
        gain : float, optional
            A bound on the gain of Δ. That sum is an IQC of every Δ that satisfies Π and has at most this gain.

        Returns
        -------
        psi : StateSpace
            Square, stable and stably invertible. An exact factor is checked to a relative error of 1e-8.
        J : ndarray
            diag(I, -I), with the sizes of v and w.

        Raises
        ------
        FactorizationError
            If there is no factor. The message says why.

        References
        ----------
        P. Seiler, "Stability analysis with dissipation inequalities and integral quadratic constraints", 2015.

        Examples
        --------
        >>> psi, J = Multiplier([[4, 0], [0, -1]], nv=1).j_spectral()
        >>> (psi.D.T @ J @ psi.D).tolist()
        [[4.0, 0.0], [0.0, -1.0]]
        """
        self._refuse_derivative("J-spectral factorization")
        eps, gain = None if eps is None else number(eps, "eps", least=0), positive(gain, "gain")
        psi, M = self.psi, self.M
        if eps:
            psi, M = riccati.perturbed(psi, M, eps * np.repeat([gain**2, -1.0], [self.nv, self.nw]))
        try:
            factor, J = riccati.j_spectral(psi, M, self.nv)
        except FactorizationError as error:
            if eps is not None or not is_nearly_pn(psi, M, self.nv):
                raise
            try:
                factor, J = nearby_j_spectral(psi, M, self.nv)
            except FactorizationError as cause:
                raise FactorizationError(f"{error}. It is PN, but {cause}; try j_spectral(eps=...)") from None
        return factor.system(), J

    def game(self) -> Game:
        """Solve the game in which v minimizes and w maximizes the sum or integral of r'Mr (thesis Lemmas 9 to 11).

        Returns
        -------
        Game
            Its upper and lower values, the Riccati solution `X`, its gain `K` and the Nash inputs.

        Raises
        ------
        FactorizationError
            If Π has no exact J-spectral factor.

        Examples
        --------
        >>> psi = ct.ss(0, [[1, 0]], [[1], [0], [0]], [[0, 0], [1, 0], [0, 1]], dt=True)
        >>> Multiplier.from_factors(psi, np.diag([3, 1, -1]), nv=1).game().X
        array([[3.]])
        """
        self._refuse_derivative("game")
        return game(self.psi, self.M, self.nv)

    def _refuse_derivative(self, what: str) -> None:
        if self.derivative:
            raise FactorizationError(
                f"Pi has Popov terms in dv/dt, so it is improper and has no {what}. It has one after a lag on v: "
                "take psi, M = Pi.factors(), multiply the columns of v by 1 / (s + a), and call from_factors"
            )

    def _data(self) -> tuple[object, ...]:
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


def _channels(nv: object, shape: tuple[int, ...]) -> int:
    """The checked number of entries of v, for a Π of this shape."""
    if shape[0] != shape[1]:
        raise ValueError(f"Pi must be square, and it has {shape[0]} outputs and {shape[1]} inputs")
    if (nv := count(nv, "nv, the number of entries of v,")) >= shape[0]:
        raise ValueError(f"nv={nv} must leave at least one of the {shape[0]} channels of Pi to each of v and w")
    return nv


def _rates(rho: float | None, decay: float | None, dt: float | None) -> tuple[float | None, float | None]:
    """The checked rates. "At all rates" fits both timebases, so it comes back as both rho=0 and decay=inf."""
    if rho is not None and not 0 <= (rho := number(rho, "rho")) <= 1:
        raise ValueError(f"rho must be between 0 and 1, not {rho}")
    if decay is not None:
        decay = number(decay, "decay", least=0, infinite=True)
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
