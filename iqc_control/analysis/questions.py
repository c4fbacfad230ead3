"""How each question is posed: what is claimed, over which range, and which real member is set beside the answer."""

import contextlib
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..basis import Basis
from ..certificate import Certificate
from ..limits import LIMITS, TooLarge
from ..response import frequency_grid
from ..result import Result
from ..solvers.backends import checked_solver
from ..timebase import Time
from . import reasons
from .claim import LoopClaim, conditions
from .engines import DirectEngine, FrequencyEngine
from .extended import NoIQC, Scaling
from .growth import Growth
from .loop import Loop
from .passive import PassiveClaim, passive_port
from .search import AIM, Prover, Range, at_strength, closeness, strength
from .units import balanced_scaling
from .witness import Witness
from .worst import Hint, Worst, confirmed, unstable_member, worst_gain, worst_margin, worst_rate
from .worst.amplitudes import at_both_amplitudes, at_one_amplitude

SMALL = 12  # states, the multipliers' included, up to which the direct engine costs little
WIDE = math.log(1e6)  # how far a search goes from its first guess where nothing else bounds it


@dataclass(frozen=True)
class Options:
    """The keywords that all questions share, checked."""

    tol: float
    solver: str | None = None
    basis: Basis | None = None
    engine: str = "auto"
    test: str = "auto"

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, numbers.Real) and 0 < self.tol < 1):
            raise ValueError(f"tol must be a number between 0 and 1, not {self.tol!r}")
        if not isinstance(self.basis, Basis | None):
            raise TypeError(f"basis must be an iqc.Basis, such as Basis(poles=[-1, -10]), not {self.basis!r}")
        if self.engine not in ("auto", "frequency", "direct"):
            raise ValueError(f"engine must be 'auto', 'frequency' or 'direct', not {self.engine!r}")
        object.__setattr__(self, "solver", checked_solver(self.solver))

    def check(self, time: Time) -> None:
        """Refuse a basis that does not fit a loop's timebase."""
        basis = self.basis
        if basis is not None and not time.holds(np.array(basis.poles)).all():
            raise ValueError(f"the basis poles must be stable in the loop's timebase, not {basis.poles}")
        if basis is not None and basis.lags and basis.step is None and not time.discrete:
            raise ValueError("in continuous time a basis with lags needs their step")


class Question:
    """One question about one loop."""

    def __init__(self, loop: Loop, name: str, options: Options, time: Time, growing: tuple[bool, ...] = ()):
        self.loop, self.name, self.options, self.time, self.growing = loop, name, options, time, growing
        self.worst: Worst | None = None
        self.unstable: Worst | None = None
        self.prover: Prover | None = None
        self.certificate: Certificate | None = None
        self._sought_unstable = self._sought_worst = False
        options.check(loop.time)

    def answer(self) -> Result:
        try:
            nominal = bool(self.time.holds(self.loop.response.poles).all())
        except np.linalg.LinAlgError:
            return self._result(reasons.ILL_POSED)
        try:
            self._prove(nominal)
        except NoIQC as error:
            return self._result(str(error))
        return self._result()

    def _prove(self, nominal: bool) -> None:
        loop, options, test = self.loop, self.options, self.options.test
        if not nominal and (test == "soft" or loop.has_members):
            return
        if nominal:
            self.worst = self._search(False)
        span = self._range(nominal)
        if span.strongest < span.weakest:
            return
        goal = at_strength(LoopClaim(loop, self.name, self.time, Basis(), _UNSCALED, 1.0, self.growing), span.first)
        scaling = balanced_scaling(loop, goal.blocks, goal.time, goal.level if goal.performance else None)
        goal = replace(goal, basis=options.basis or Growth(loop, goal.time).first(self._critical), scaling=scaling)

        direct = options.engine == "direct" or test == "positive"
        claim = replace(goal, test="soft" if test == "auto" else test)
        if nominal or test == "positive":
            self._run(claim, span, direct)
        if self.unstable is not None or options.engine == "frequency":
            return
        if nominal and not direct and self._unresolved(span) and claim.states <= SMALL:
            self._run(claim, self._range(nominal), direct=True)
            direct = True
        if test not in ("auto", "hard"):
            return
        # What the soft conditions leave open, the hard test with P as an unknown may prove.
        hard = replace(goal, test="hard")
        if self.certificate is None and passive_port(loop) is not None:
            hard = PassiveClaim(loop, self.name, self.time, goal.basis, scaling, 1.0, self.growing)
        elif (test == "auto" and loop.has_members) or (test == "hard" and direct and nominal):
            return
        elif self.prover is not None:
            hard = replace(hard, basis=self.prover.claim.basis)
        with contextlib.suppress(*[NoIQC] * (self.prover is not None)):
            settled = self.certificate is not None and (self.name == "stability" or hard.connected)
            if not settled and (self.prover is None or hard.states <= LIMITS["states with P as an unknown"] / 2):
                # Without members 0 need not be one, so the nominal rules nothing out.
                self._run(hard, self._range(nominal and loop.has_members), direct=True)

    def _unresolved(self, span: Range) -> bool:
        """Whether the frequency engine may have lacked the precision that the direct one gains by re-centring."""
        assert self.prover is not None
        if self.certificate is None:
            return span.weakest <= span.strongest
        reached = strength(self.name, self.certificate.claim.bound or 1.0)
        blurred = self.prover.proposals[-1][2].blurred or reached < self.prover.best
        return blurred and reached < span.strongest - self.prover.tol

    def _run(self, claim: LoopClaim, span: Range, direct: bool) -> None:
        """Search with one test, and keep its certificate if that is the best so far."""
        options, best = self.options, self.certificate
        engine = DirectEngine(options.solver) if direct else FrequencyEngine(claim, self._critical, options.solver)
        prover = Prover(claim, engine, options.tol, grows=options.basis is None)
        self.prover = self.prover or prover
        found = prover.run(span, self._rethink)
        if found is not None and (best is None or _stronger(self.name, found.claim.bound, best.claim.bound)):
            self.certificate, self.prover = found, prover

    @property
    def _critical(self) -> float | None:
        return None if self.worst is None else self.worst.nu

    def _worst_of(self, found: Iterable[Worst | None]) -> Worst | None:
        return min(filter(None, found), key=lambda worst: strength(self.name, worst.value), default=None)

    def _search(self, thorough: bool, loop: Loop | None = None) -> Worst | None:
        loop, prover = loop or self.loop, self.prover
        bound = prover.proposals[-1][1].bound if prover and prover.proposals else None
        with contextlib.suppress(TooLarge):  # a proof can cover members, such as very long delays, too large to build
            if self.name == "gain":
                return worst_gain(loop, self._hints(), thorough, bound)
            if self.name == "margin":
                return worst_margin(loop, self.growing, self._hints(), thorough, bound)
            if self.name != "stability":
                return worst_rate(loop, self._hints(), thorough, bound)
        return None

    def _hints(self) -> list[Hint]:
        tight = None if self.prover is None else self.prover.tightness
        if tight is None:
            return []
        inputs = np.pad(tight.inputs, ((0, 0), (0, self.loop.plant.D.shape[1] - tight.inputs.shape[1])))
        return [Hint(float(nu), row) for nu, row in zip(tight.nu[:6], inputs, strict=False)]

    def _rethink(self) -> float:
        """Search harder for a real member, and return the strength that it rules out."""
        assert self.prover is not None
        if not self.prover.proposals and self.name != "margin":
            return -math.inf if self._seek_unstable() else math.inf
        if not self._sought_worst:
            self.worst, self._sought_worst = self._worst_of([self.worst, self._search(True)]), True
        return math.inf if self.worst is None else strength(self.name, self.worst.value)

    def _seek_unstable(self) -> bool:
        if not self._sought_unstable:
            self._sought_unstable = True
            with contextlib.suppress(TooLarge):
                self.unstable = unstable_member(self.loop, self.time, self._hints())
        return self.unstable is not None

    def _range(self, nominal: bool) -> Range:
        loop, time, name = self.loop, self.time, self.name
        if name == "stability":
            return Range(0.0, 0.0, 0.0)
        poles, known = loop.response.poles, self.worst is not None
        if self.worst is not None:
            value = self.worst.value
        elif name == "gain":
            G = loop.response(time.point(frequency_grid(time.warp(poles), 16)))[:, loop.nv :, loop.nw :]
            value = float(np.linalg.norm(G, 2, axis=(1, 2)).max()) if nominal else 0.0
        elif name == "margin":
            value = math.inf
        elif time.discrete:
            value = float(abs(poles).max(initial=0)) if nominal else 0.0
        else:
            value = float(-poles.real.max(initial=-math.inf)) if nominal else math.inf
        top = strength(name, value)
        if top == -math.inf:
            return Range(0.0, 0.0, top)
        if top == math.inf:
            return Range(-WIDE * (1 + (name == "gain")), 0.0, WIDE * (1 + (name == "gain")))
        if name == "rate":
            top = min(top, math.log1p(-self.options.tol / 2 if known else -1e-2))
        return Range(top - WIDE, top - AIM * closeness(self.options.tol), top)

    def _result(self, reason: str = "") -> Result:
        loop, name, prover, certificate = self.loop, self.name, self.prover, self.certificate
        worst, attained = self.worst, None
        if certificate is None and (name != "margin" or worst is None or worst.value == 0) and self._seek_unstable():
            worst = self.unstable
        if worst is not None and not at_one_amplitude(loop.blocks, worst.members):
            self.unstable = None  # the IQCs admit it, but it is no real member
            worst = self.worst = self._worst_of(self._search(False, pinned) for pinned in at_both_amplitudes(loop))
        if worst is not None and name != "stability" and (worst is self.worst or "rate" in name):
            with contextlib.suppress(TooLarge):
                attained = confirmed(loop, "rate" if "rate" in name else name, worst)
            worst = worst if attained is not None or worst is self.unstable else None
        witness = None if worst is None else Witness.of(loop, worst, self.time)
        tight = None if prover is None else prover.tightness
        if certificate is not None and _stronger(name, certificate.claim.bound, attained):
            certificate, reason = None, reasons.REFUTED
        elif certificate is not None:
            reason = reasons.limit(loop, certificate.claim, attained, tight, self.options.tol)
        elif self.unstable is not None:
            reason = reasons.unstable(loop, self.time, witness, reason)
        elif not reason:
            reason = reasons.unproven(loop, self.time, tight, None if prover is None else prover.failure)
        details = [*conditions(loop, self.time, self.growing)]
        if certificate is not None and isinstance(claim := certificate.claim, LoopClaim):
            details.append(("multipliers", f"{claim.basis} ({claim.test} test)"))
        return Result(name, loop, certificate, attained, witness, reason, tuple(details))


def _stronger(question: str, value: float | None, other: float | None) -> bool:
    return value is not None and other is not None and strength(question, value) > strength(question, other) + 1e-9


_UNSCALED = Scaling(np.zeros(0), np.zeros(0, int))
