"""Operators known only by the IQCs that the user states."""

import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from ..kernel.lemmas.base import Lemma, Setting
from ..kernel.lemmas.declared import Declared
from ..kernel.sets.declared import DeclaredSet
from ..kernel.timebase import Time
from ..multipliers.multiplier import Multiplier
from ..multipliers.popov import PopovFunction
from ..multipliers.positivity import is_positive
from ..numerics.floats import NONZERO
from ..numerics.freqresp import frequency_grid
from ..numerics.statespace import Array, Realization, common_dt
from ..numerics.validation import number
from .base import Block, Member

DOUBT = 1e-10
"""The share of a multiplier's size that the rounding of its diagonal blocks may reach, if it is to count as PN."""
PER_DECADE = 4  # of the grid on which a multiplier's sizes are taken
REMEMBERED = 256  # multipliers, whose tests a search asks for again at each claim


@dataclass(frozen=True, eq=False, repr=False)
class RateDependent:
    """A user's function from a rate to a multiplier that holds at that rate and at every slower one.

    Each value is kept, so a proof is checked against the multiplier that it was found with.
    """

    function: Callable[[float], Multiplier]
    values: dict[tuple[str, float], Multiplier] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind(1.0)
        except TypeError:
            raise TypeError("a function in a Constraint takes one argument: rho, or in continuous time decay") from None
        _ = self.first

    def __repr__(self) -> str:
        return f"<Multiplier as a function of {self.argument}>"

    @property
    def argument(self) -> str:
        return next(iter(inspect.signature(self.function).parameters))

    @property
    def dt(self) -> float | None:
        return self.first.dt

    @cached_property
    def first(self) -> Multiplier:
        """Its value without a rate, which gives the sizes and the timebase. 1 is also a valid decay."""
        return self._called(0.0 if self.argument == "decay" else 1.0)

    def at(self, time: Time) -> Multiplier:
        """Its value at the rate, with that rate declared unless the function has declared one."""
        name, rate = ("rho", time.rho) if time.discrete else ("decay", time.decay)
        if (name, rate) not in self.values:
            Pi = self._called(rate)
            if (Pi.nv, Pi.nw) != (self.first.nv, self.first.nw):
                raise ValueError(f"the sizes of a multiplier change with {name}")
            if time.weighted and Pi.rho is None and Pi.decay is None:
                rho, decay = (rate, None) if time.discrete else (None, rate)
                Pi = Multiplier.from_factors(
                    Pi.psi, Pi.M, Pi.nv, hard=Pi.hard, rho=rho, decay=decay, derivative=Pi.derivative
                )
            self.values[name, rate] = Pi
        return self.values[name, rate]

    def _called(self, rate: float) -> Multiplier:
        if not isinstance(Pi := self.function(rate), Multiplier):
            raise TypeError(f"a function in a Constraint must return a Multiplier, not {type(Pi).__name__}")
        return Pi


@dataclass(frozen=True, init=False, repr=False)
class Constraint(DeclaredSet, Block):
    """Bounded causal operators w = Δ(v) that satisfy the IQC of each multiplier.

    The solver picks a nonnegative weight for each multiplier. No member is known, so results have no witness, and a
    certificate lists the IQCs among its assumptions.

    Parameters
    ----------
    *multipliers : Multiplier or callable
        A function takes the rate, `rho` in discrete time and `decay` in continuous time, and returns a multiplier
        that holds at that rate and at every slower one. A saved proof holds its value at the proven rate.
    factor : float, optional
        If given, the set holds every multiple of such an operator from 0 to `factor`. `margin()` grows it so.
    **labels
        `name`, `inputs` and `outputs`, as for every `Block`.

    Raises
    ------
    ValueError
        If the multipliers' sizes differ.

    References
    ----------
    A. Megretski and A. Rantzer, "System analysis via integral quadratic constraints", 1997.

    Examples
    --------
    Gradient descent on F(1, 10) with the step 0.1, by the off-by-one IQC whose tap depends on the rate:

    >>> import control as ct
    >>> import iqc_control as iqc
    >>> def off_by_one(rho):
    ...     psi = ct.ss(0, [[-9, 1]], [[rho**2], [0]], [[9, -1], [0, 1]], dt=True)
    ...     return iqc.Multiplier.from_factors(psi, [[0, 1], [1, 0]], nv=1, hard=True)
    >>> sector = iqc.Multiplier([[0, 9], [9, -2]], nv=1, hard=True, rho=0)
    >>> round(iqc.Feedback(ct.ss(0.9, -0.1, 1, 0, dt=True), iqc.Constraint(sector, off_by_one)).rate().bound, 3)
    0.9
    """

    multipliers: tuple[Multiplier | RateDependent, ...] = ()

    tag = "set.constraint/1"
    uses = ()

    def __init__(
        self, *multipliers: Multiplier | Callable[[float], Multiplier], factor: float | None = None, **labels: Any
    ):
        given = tuple(labels.pop("multipliers", multipliers))
        if not given or not all(isinstance(Pi, Multiplier | RateDependent) or _is_function(Pi) for Pi in given):
            raise TypeError("Constraint takes one or more Multiplier objects, or functions that give one for a rate")
        given = tuple(RateDependent(Pi) if _is_function(Pi) else Pi for Pi in given)
        factor = None if factor is None else number(factor, "factor of Constraint", least=NONZERO)
        vars(self).update(multipliers=given, factor=factor)
        if len({(Pi.nv, Pi.nw) for Pi in self.samples}) > 1:
            raise ValueError(f"the multipliers' sizes (nv, nw) differ: {[(Pi.nv, Pi.nw) for Pi in self.samples]}")
        Block.__init__(self, **labels)

    @property
    def samples(self) -> tuple[Multiplier, ...]:
        """Each multiplier, and one value of each function."""
        return tuple(Pi.first if isinstance(Pi, RateDependent) else Pi for Pi in self.multipliers)

    @property
    def nv(self) -> int:
        return self.samples[0].nv

    @property
    def nw(self) -> int:
        return self.samples[0].nw

    @property
    def timebase(self) -> float | None:
        return common_dt(*(Pi.dt for Pi in self.multipliers), what="the multipliers")

    @cached_property
    def radius(self) -> float:
        sizes = [_sizes(Pi) for Pi in self.samples]
        radii = [(s.vw + math.sqrt(s.vw**2 + s.vv * s.ww)) / s.ww for s in sizes if s.ww > 0]
        return (self.factor or 1.0) * (min(radii, default=1.0) or 1.0)

    def check_timebase(self, dt: float) -> None:
        clock, rate, other = ("discrete", "rho", "decay") if dt else ("continuous", "decay", "rho")
        if any(isinstance(Pi, RateDependent) and Pi.argument == other for Pi in self.multipliers):
            raise ValueError(f"a multiplier is a function of {other}, but in {clock} time the rate is {rate}")

    def at(self, time: Time) -> Self:
        """The block with each function replaced by its value at this rate."""
        if not any(isinstance(Pi, RateDependent) for Pi in self.multipliers):
            return self
        values = (Pi.at(time) if isinstance(Pi, RateDependent) else Pi for Pi in self.multipliers)
        return replace(self, multipliers=tuple(values))

    def iqcs(self, time: Time) -> tuple[Multiplier, ...]:
        rate = {"rho": time.rho} if time.discrete else {"decay": time.decay}
        return tuple(Pi for Pi in self.at(time).samples if not time.weighted or Pi.holds_at(**rate))

    def lemmas(self, setting: Setting) -> tuple[Lemma, ...]:
        time, factor = setting.time, self.factor or 1.0
        if not (iqcs := self.iqcs(time)):
            raise ValueError("no multiplier is declared to hold at this rate; see the keywords rho= and decay= of one")
        radius, sizes = self.radius / factor, [_sizes(Pi) for Pi in iqcs]
        scales = tuple(factor**2 / (s.vv / radius**2 + s.vw / radius + s.ww or 1) for s in sizes)
        # What the KYP lemma can prove of the sum is left to it, so that a certificate assumes less.
        by_kyp = any(Pi.derivative for Pi in iqcs) and not setting.finite and _kyp_is_strict(iqcs, time)
        pn = not by_kyp and all(_seems_pn(Pi, time) for Pi in iqcs)
        passive = time.weighted and pn and self.seems_passive(iqcs, time) and not _kyp_is_strict(iqcs, time)
        bounded = passive or any(map(_bounds_gain, iqcs))
        release = next((_release(Pi) for Pi in iqcs if Pi.derivative), 1.0)
        return (Declared(scales, self.radius, pn, bounded, release),)

    def seems_pn(self, iqc: Any, time: Time) -> bool:
        return _seems_pn(iqc, time)

    def seems_passive(self, iqcs: tuple[Any, ...], time: Time) -> bool:
        if self.nv != self.nw or any(Pi.derivative for Pi in iqcs):
            return False
        v, w = slice(self.nv), slice(self.nv, None)
        one_sided = any(not any(Pi.psi.B[:, side].any() for Pi in iqcs) for side in (v, w))
        weighted = [_weighted(Pi, time) for Pi in iqcs]
        return one_sided and all(not _sizes(Pi).ww and _is_positive_real(Pi) for Pi in weighted)

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return None

    def member(self, u: Array, dt: float) -> Member:
        return None


def _is_function(given: object) -> bool:
    """Systems and multipliers can be called too, but not with a rate."""
    return callable(given) and not hasattr(given, "dt")


class Sizes(NamedTuple):
    """The largest entries of a multiplier's blocks over frequency. d stands for dv/dt, taken as a free input."""

    vv: float
    vw: float
    ww: float
    dd: float
    dw: float


@lru_cache(maxsize=REMEMBERED)
def _sizes(Pi: Multiplier, errors: bool = False) -> Sizes:
    """With `errors`, those of the bounds on the entries' rounding errors."""
    popov = PopovFunction(Pi.psi, Pi.M)
    size = abs(popov.with_errors(frequency_grid(popov.time.warp(popov.poles), PER_DECADE))[errors]).max(axis=0)
    v, w, d = slice(Pi.nv), slice(Pi.nv, Pi.nv + Pi.nw), slice(Pi.nv + Pi.nw, None)
    return Sizes(*(float(size[part].max(initial=0)) for part in ((v, v), (v, w), (w, w), (d, d), (d, w))))


def _release(Pi: Multiplier) -> float:
    """The frequency at which dv/dt weighs as much as v, with w at its worst. For a static Π that rate is the best."""
    s = _sizes(Pi)
    slow, fast = s.vv * s.ww + s.vw**2, s.dd * s.ww + s.dw**2
    return math.sqrt(slow / fast) if slow and fast else 1.0


def _weighted(Pi: Multiplier, time: Time) -> Multiplier:
    if not (time.weighted and (len(Pi.psi.A) or Pi.derivative)):
        return Pi
    return Pi.scaled(rho=time.rho) if time.discrete else Pi.scaled(decay=time.decay)


@lru_cache(maxsize=REMEMBERED)
def _seems_pn(Pi: Multiplier, time: Time) -> bool:
    """Whether it is PN, by a test whose allowance for rounding is negligible beside the multiplier itself."""
    if not time.holds(np.linalg.eigvals(Pi.psi.A)).all():
        return False
    Pi = _weighted(Pi, time)
    s, e = _sizes(Pi), _sizes(Pi, errors=True)
    in_v = e.vv * s.ww + e.ww * (s.vv + e.vv) <= DOUBT * (s.vw**2 + s.vv * s.ww)
    in_dv = not (s.dd or s.dw or e.dd) or e.dd * s.ww + e.ww * (s.dd + e.dd) <= DOUBT * (s.dw**2 + s.dd * s.ww)
    return in_v and in_dv and Pi.is_pn()


@lru_cache(maxsize=REMEMBERED)
def _bounds_gain(Pi: Multiplier) -> bool:
    """Whether it is static and strictly concave in w, so that members are bounded at every rate at which it holds."""
    return not len(Pi.psi.A) and is_positive(Pi.psi, -Pi.M, slice(Pi.nv, Pi.nv + Pi.nw), strict=True)


@lru_cache(maxsize=REMEMBERED)
def _kyp_is_strict(iqcs: tuple[Multiplier, ...], time: Time) -> bool:
    """Whether the KYP lemma for Π₂₂ of the sum can be strict, as the check needs unless w meets no filter state."""
    w = slice(iqcs[0].nv, iqcs[0].nv + iqcs[0].nw)
    if not any(Pi.psi.B[:, w].any() or (Pi.psi.C.T @ Pi.M @ Pi.psi.D[:, w]).any() for Pi in iqcs):
        return True
    if not all(time.holds(np.linalg.eigvals(Pi.psi.A)).all() for Pi in iqcs):
        return True  # there is no test, and no other choice
    total = reduce(operator.add, (_weighted(Pi, time) for Pi in iqcs))
    return is_positive(total.psi, -total.M, w, strict=True)


def _is_positive_real(Pi: Multiplier) -> bool:
    """Whether Π₂₁ + Π₁₂ ⪰ 0, which is the form 2 (Ψ (u, 0))' M Ψ (0, u) of one input u."""
    A, B, C, D = Pi.psi.A, Pi.psi.B, Pi.psi.C, Pi.psi.D
    B, D = (np.vstack(np.hsplit(part, 2)) for part in (B, D))
    both = Realization(np.kron(np.eye(2), A), B, np.kron(np.eye(2), C), D, Pi.psi.dt)
    return is_positive(both, np.kron([[0, 1], [1, 0]], Pi.M), slice(None))
