"""How each question is posed: what is claimed, over which range, and by which tests."""

import math
import numbers
from dataclasses import dataclass, replace

import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.units import balanced_scaling
from ..kernel.check import Certificate
from ..kernel.extended import NoIQC, Scaling
from ..kernel.theorems.passivity import PassiveClaim, passive_port
from ..kernel.theorems.stability import LoopClaim, conditions
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.freqresp import frequency_grid
from ..numerics.limits import LIMITS
from ..result import Result
from ..sdp.backends import checked_solver
from ..search.basis_selection import Growth
from ..search.driver import AIM, Prover, Range, at_strength, closeness, strength
from ..search.engines import DirectEngine, FrequencyEngine
from ..search.hunt import Hunt
from . import reasons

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
    """One question about one loop. `prover` is the search that gave `certificate`, or else the first one."""

    def __init__(self, loop: Loop, name: str, options: Options, time: Time, growing: tuple[bool, ...] = ()):
        options.check(loop.time)
        self.loop, self.name, self.options, self.time, self.growing = loop, name, options, time, growing
        self.hunt = Hunt(loop, name, time, growing)
        self.prover: Prover | None = None
        self.certificate: Certificate | None = None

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
        """Try the test that was asked for, then those that may prove what it leaves open."""
        loop, options, test = self.loop, self.options, self.options.test
        if nominal:
            self.hunt.start()
        elif test == "soft" or loop.has_members:
            return
        span = self._range(nominal)
        if span.strongest < span.weakest:
            return
        claim = self._first_claim(span)
        direct = options.engine == "direct" or test == "positive"
        if nominal or test == "positive":
            self._run(claim, span, direct)
        if self.hunt.unstable is not None or options.engine == "frequency":
            return
        if nominal and not direct and self._unresolved(span, claim.basis) and claim.states <= SMALL:
            direct = True
            self._run(claim, self._range(nominal), direct)
        if test not in ("auto", "hard"):
            return
        if self.certificate is None and passive_port(loop) is not None:
            self._run_hard(PassiveClaim(loop, self.name, self.time, claim.basis, claim.scaling, 1.0, self.growing))
        elif (test == "auto" and not loop.has_members) or (test == "hard" and not (direct and nominal)):
            self._run_hard(replace(claim, test="hard", basis=(self.prover.claim if self.prover else claim).basis))

    def _first_claim(self, span: Range) -> LoopClaim:
        loop, test = self.loop, "soft" if self.options.test == "auto" else self.options.test
        blank = LoopClaim(loop, self.name, self.time, Basis(), _UNSCALED, 1.0, self.growing, test)
        goal = at_strength(blank, span.first)
        scaling = balanced_scaling(loop, goal.blocks, goal.time, goal.level if goal.performance else None)
        return replace(goal, basis=self.options.basis or Growth(loop, goal.time).first(self._critical), scaling=scaling)

    def _unresolved(self, span: Range, basis: Basis) -> bool:
        """Whether the frequency engine may have lacked the precision that the direct one gains with this basis."""
        assert self.prover is not None
        if self.certificate is None:
            return span.weakest <= span.strongest
        reached = strength(self.name, self.certificate.claim.bound or 1.0)
        alike = [entry for entry in self.prover.proposals if entry[1].basis == basis] or self.prover.proposals
        x, _, proposal = alike[-1]
        return (proposal.blurred or reached < x) and reached < span.strongest - self.prover.tol

    def _run_hard(self, claim: LoopClaim) -> None:
        """The hard test with P as an unknown. After another test it runs only where it may gain, and is affordable."""
        if self.prover is not None:
            try:
                settled = self.certificate is not None and (self.name == "stability" or claim.connected)
                if settled or claim.states > LIMITS["states with P as an unknown"] / 2:
                    return
            except NoIQC:  # a soft IQC without a hard form
                return
        self._run(claim, self._range(self.loop.has_members), direct=True)  # without members, 0 need not be one

    def _run(self, claim: LoopClaim, span: Range, direct: bool) -> None:
        """Search with one test, and keep its certificate if that is the best so far."""
        options, best = self.options, self.certificate
        engine = DirectEngine(options.solver) if direct else FrequencyEngine(claim, self._critical, options.solver)
        prover = Prover(claim, engine, options.tol, grows=options.basis is None)
        first = self.prover = self.prover or prover
        found = prover.run(span, lambda: self.hunt.rethink(prover if prover.proposals else first))
        if found is not None and (best is None or _stronger(self.name, found.claim.bound, best.claim.bound)):
            self.certificate, self.prover = found, prover

    @property
    def _critical(self) -> float | None:
        return None if self.hunt.worst is None else self.hunt.worst.nu

    def _range(self, nominal: bool) -> Range:
        """The strengths to search. They end at the worst member or, if it counts as one, at the `nominal`."""
        loop, time, name, worst = self.loop, self.time, self.name, self.hunt.worst
        if name == "stability":
            return Range(0.0, 0.0, 0.0)
        poles = loop.response.poles
        if worst is not None:
            value = worst.value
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
            top = min(top, math.log1p(-self.options.tol / 2 if worst else -1e-2))
        return Range(top - WIDE, top - AIM * closeness(self.options.tol), top)

    def _result(self, reason: str = "") -> Result:
        loop, name, prover, certificate = self.loop, self.name, self.prover, self.certificate
        tight = None if prover is None else prover.tightness
        attained, witness = self.hunt.finish(certificate is not None, tight)
        if certificate is not None and _stronger(name, certificate.claim.bound, attained):
            certificate, reason = None, reasons.REFUTED
        elif certificate is not None:
            reason = reasons.limit(loop, certificate.claim, attained, tight, self.options.tol)
        elif self.hunt.unstable is not None:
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
