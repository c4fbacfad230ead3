"""The IQCs that a user declares, and what the stability tests need beside them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
import scipy.linalg

from ..dissipation import dissipation
from ..interval import Ball
from ..lmi import IN_FLOATS
from ..sets.base import OperatorSet
from ..sets.declared import DeclaredIQC, DeclaredSet
from ..signals import Signals, stack
from ..timebase import Time
from .base import Lemma

REMEMBERED = 256  # multipliers, whose tests a search asks for again at each claim


@dataclass(frozen=True, eq=False)
class Declared(Lemma):
    """A sum with nonnegative weights of the set's IQCs at the rate, each applied to (v, w / factor).

    Multiples. For a member w = Δ(v), the sum for (v, τ w) is a + b τ + c τ². If the multiplier is PN, then a >= 0 and
    c <= 0, so it is concave and not negative at τ = 0 and τ = 1, and hence between. That gives the path from 0 that the
    soft test needs (Megretski and Rantzer, "System analysis via integral quadratic constraints", 1997), and covers
    a `factor`. Either each multiplier is PN, or the KYP lemma is required of their sum's two diagonal blocks. On a
    finite horizon a and c have their signs only if the two storages of that lemma do, which is then required too.

    Rates. A filter with a slow zero hides a slow mode of Δ, so a weighted IQC does not by itself bound w at the rate.
    One of three things does. A static multiplier with Π₂₂ ≺ 0 bounds |w| by |v|. Or the storage Z for w alone is
    required to be positive: once v has stopped, η Σ|w|² <= x'Zx - Σ r'Mr for some η > 0, and that is bounded. Or the
    multipliers are passive: each is PN, has Π₂₂ = 0 and a positive real Π₂₁, and either no filter is driven by w or
    none by v. The main inequality makes their sum's Π₂₁ nonsingular on the boundary, so that it has no slow zero. After
    any time there is then a v that decays at the rate and makes all further terms independent of w, whatever w does.
    So the IQC is hard with the game's value as its terminal cost, and thesis Theorem 3 needs no bound on w.

    Attributes
    ----------
    scales : a positive factor on the weight of each IQC.
    radius : the scale of the term in v that is added where the KYP lemma needs a strict sign.
    pn : whether each multiplier is PN at the rate.
    bounded : whether the first or the third of the above holds, so that no storage is needed.
    release : how fast v is let go if a soft IQC with Popov terms is made hard; see `Signals.harden`.
    """

    tag = "declared/1"

    scales: tuple[float, ...]
    radius: float
    pn: bool
    bounded: bool
    release: float = 1.0

    alone = True

    def state(self, s: Signals, operators: OperatorSet) -> None:
        self.needs(isinstance(operators, DeclaredSet), "a set that declares its IQCs")
        self.needs(not s.nominal.any(), "the centre 0, where its path starts")
        assert isinstance(operators, DeclaredSet)
        iqcs, factor, label = operators.iqcs(s.time), operators.factor or 1.0, operators.name or "the Constraint"
        self.needs(len(iqcs) == len(self.scales) > 0, "one scale for each IQC that holds at the rate")
        self.needs(all(0 < scale < math.inf for scale in self.scales), "positive scales")
        s.program.assume(f"{label} is causal and bounded, and satisfies the IQCs that were declared for it")
        for k, (iqc, scale) in enumerate(zip(iqcs, self.scales, strict=True)):
            psi, inputs = iqc.psi, stack([s.v, s.w / factor, *([s.dv] if iqc.derivative else [])])
            output = psi.D @ inputs + psi.C @ s.filter(psi.A, psi.B, inputs) if len(psi.A) else psi.D @ inputs
            s.claim(output, s.program.nonnegative(name=f"multiplier {k + 1}") * scale * iqc.M)
        s.soft, s.release = not all(iqc.hard for iqc in iqcs), self.release
        if (s.soft or self.pn) and not all(_is_stable(iqc, s.time) for iqc in iqcs):
            if not all(s.time.holds(np.linalg.eigvals(iqc.psi.A)).all() for iqc in iqcs):
                raise ValueError("the filter of a soft IQC must be stable, and faster than the rate")
            s.program.assume(f"the filters of {label} are faster than the rate, {IN_FLOATS}")
        if self.pn and (doubtful := [iqc for iqc in iqcs if not is_static_pn(iqc)]):
            self.needs(all(operators.seems_pn(iqc, s.time) for iqc in doubtful), "PN multipliers")
            s.program.assume(f"the multipliers of {label} are PN, {IN_FLOATS}")
        hidden = bool(s.state_columns) and s.time.weighted
        if hidden and self.bounded and not any(map(bounds_gain, iqcs)):
            self.needs(self.pn and operators.seems_passive(iqcs, s.time), "a bound on the gain, or passive multipliers")
            s.program.assume(f"the multipliers of {label} have Pi22 = 0 and a positive real Pi21, {IN_FLOATS}")
        self._state_signs(s, operators.factor is not None or not s.finite, hidden and not self.bounded)

    def _state_signs(self, s: Signals, multiples: bool, unbounded: bool) -> None:
        """Require of the sum's diagonal blocks what is not known of each multiplier."""
        hard = s.finite and not s.soft
        if hard and not multiples:
            s.connected = self.pn and not unbounded
            return
        s.connected = self.pn or multiples
        both = multiples and (not self.pn or (hard and bool(s.state_columns or s.derivative_columns)))
        if both:
            for signal in [s.v, s.dv] if s.derivative_columns else [s.v]:
                s.claim(self.radius * signal, s.program.nonnegative(name="strictness"))
            storage = s.require_sign(+1, range(s.nv))
            if hard:
                s.program.require(-storage, strict=False)
        if both or unbounded:
            storage = s.require_sign(-1, range(s.nv, s.nv + s.nw))
            if hard or unbounded:
                s.program.require(storage, strict=False)


@lru_cache(maxsize=REMEMBERED)
def is_static_pn(iqc: DeclaredIQC) -> bool:
    """Whether the multiplier is constant and PN, in exact arithmetic."""
    if len(iqc.psi.A) or iqc.derivative:
        return False
    return _is_positive(iqc, range(iqc.nv), +1, strict=False) and _is_positive(iqc, _w(iqc), -1, strict=False)


@lru_cache(maxsize=REMEMBERED)
def bounds_gain(iqc: DeclaredIQC) -> bool:
    """Whether the filter has no states and Π₂₂ ≺ 0, in exact arithmetic."""
    return not len(iqc.psi.A) and _is_positive(iqc, _w(iqc), -1, strict=True)


def _w(iqc: DeclaredIQC) -> range:
    return range(iqc.nv, iqc.nv + iqc.nw)


def _is_positive(iqc: DeclaredIQC, inputs: Sequence[int], sign: int, strict: bool) -> bool:
    """Whether a diagonal block of sign D'MD is positive semidefinite, or definite, by elimination in fractions."""
    D, M = (np.vectorize(Fraction, [object])(part) for part in (iqc.psi.D[:, inputs], iqc.M))
    S = sign * D.T @ (M + M.T) @ D
    while len(S):
        pivot, row = S[0, 0], S[0, 1:]
        if pivot < 0 or (pivot == 0 and (strict or row.any())):
            return False
        S = S[1:, 1:] - np.outer(row, row) / (pivot or 1)
    return True


@lru_cache(maxsize=REMEMBERED)
def _is_stable(iqc: DeclaredIQC, time: Time) -> bool:
    """Whether a Lyapunov matrix proves that the filter is faster than the rate. It is found in floats and checked."""
    if not len(iqc.psi.A):
        return True
    with np.errstate(all="ignore"):
        if not time.holds(np.linalg.eigvals(iqc.psi.A)).all():
            return False
        balanced, (units, _) = scipy.linalg.matrix_balance(iqc.psi.A, permute=False, separate=True)
        eye = np.eye(len(units))
        A = time.continuous(balanced, eye[:, :0], eye)[0]
        found = scipy.linalg.solve_sylvester(A.T, A, -eye)
        found = (found + found.T) / units / units[:, None]
    try:
        P = Ball.of(found)
        return P.positive_definite() and (-dissipation(time, P, [(1, Ball.of(iqc.psi.A), P)])).positive_definite()
    except FloatingPointError:
        return False
