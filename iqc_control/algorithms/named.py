"""A written method's loop, which is what the named deterministic methods return."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from itertools import product
from typing import Any, Self

import numpy as np

from ..analysis.rate import Rate
from ..analysis.stability import Stability
from ..blocks.base import Block
from ..kernel.check import Certificate, shown_multipliers
from ..kernel.lmi import Replay, block_diag
from ..kernel.theorems.gradient_rate import Characteristic, LoopTapsClaim
from ..loop import Feedback
from ..multipliers.basis import Basis
from ..multipliers.multiplier import Multiplier
from ..numerics.limits import LIMITS, within
from ..numerics.statespace import Array, Realization
from ..numerics.validation import at_rate
from ..numerics.wording import rounded
from ..quantities import RATE, STABILITY
from ..result import Result, Rows, WorstCase
from ..search.answer import answer
from ..search.driver import Search
from ..search.options import RATE_TOLERANCE, Options, rate_tolerance
from ..search.question import Attained
from ..search.strategy import Strategy, Tightness
from ..worstcase import Worst
from ..worstcase.witness import Witness
from .lyapunov import Lyapunov, lyapunov
from .questions import AT_ONE, NOT_LINEAR
from .rates import BOUND_DIGITS
from .spirals import Spirals, slowest_spirals, spirals_near
from .taps import TapsEngine
from .tracing import Traced
from .written import WrittenMethod

FLAT = {"gradient": 0, "prox": 1}  # by a word in its name, the slope of a block whose function is flat
SHORT_LAGS = 8  # the longest that a search with a storage, such as that for an envelope, takes over from the taps

Equations = Callable[[], WrittenMethod]


@dataclass(frozen=True, eq=False, repr=False)
class SpiralWitness(Witness):
    """A nonlinear `run` that attains the rate. It needs several dimensions, so all else shows the worst quadratic."""

    tag = "witness.members_and_spirals/1"

    run: Spirals | None = None

    def __str__(self) -> str:
        return f"{self.run} (the worst quadratic has {super().__str__()})"


class MethodLoop(Feedback):
    """A method's loop: a `Feedback`, which also answers the questions of a `WrittenMethod`."""

    tag = "problem.method_loop/1"

    _equations: Equations | None = None

    @classmethod
    def of(cls, plant: Realization, blocks: Sequence[Block], equations: Equations | None) -> Self:
        """For the toolbox's own use. The signals get python-control's default names."""
        outputs, inputs = plant.D.shape
        labels = tuple(f"u[{i}]" for i in range(inputs)), tuple(f"y[{i}]" for i in range(outputs))
        loop = cls(plant, blocks)
        vars(loop).update(labels=labels, _equations=equations)
        return loop

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_equations": self._equations}

    @cached_property
    def _written(self) -> WrittenMethod:
        if self._equations is None:
            raise ValueError(
                "this needs the method's equations, which a loop lacks if it has an error, a delay or an uncertain "
                "step, or was changed or loaded from a file. Write them for algorithms.method()"
            )
        return self._equations()

    @wraps(Feedback.rate, assigned=["__doc__"])
    def rate(self, method: str = "auto", *, measure: str = "distance", **options: Any) -> Result:
        if measure != "distance" or method == "value":
            return self._written.rate(method if method == "value" else measure, **options)
        if {"inputs", "outputs"} & set(options) or any(block.is_delay for block in self.blocks):
            return self._explained(super().rate(method, **options))
        tol = rate_tolerance(options.pop("tol", None), self.time)
        return self._explained(answer(_MethodLoopRate(self, Options(tol, **options), method)))

    @wraps(Feedback.analyze, assigned=["__doc__"])
    def analyze(self, method: str = "auto", rho: float | None = None, **options: Any) -> Result:
        if rho is None or len(self.blocks) > 1 or method != "auto" or {"inputs", "outputs", "decay"} & set(options):
            return self._explained(super().analyze(method, rho, **options))
        return self._explained(
            answer(_MethodLoopStability(self, Options(**options), method, at_rate(self.time.dt, rho)))
        )

    @wraps(WrittenMethod.sublinear)
    def sublinear(self, measure: str = "value", **options: Any) -> Result:
        return self._written.sublinear(measure, **options)

    @wraps(WrittenMethod.after)
    def after(self, N: int, measure: str = "distance", **options: Any) -> Result:
        return self._written.after(N, measure, **options)

    @wraps(WrittenMethod.noise)
    def noise(self, **options: Any) -> Result:
        return self._written.noise(**options)

    def _lyapunov(self, certificate: Certificate) -> Lyapunov:
        if getattr(certificate.claim, "question", None) not in (RATE.name, STABILITY.name):
            raise ValueError("lyapunov() is for a result of rate(), analyze(), sublinear() or noise()")
        return lyapunov(self._written._first, certificate)

    def _explained(self, result: Result) -> Result:
        """A flat function keeps a method where it is. As a loop that is a pole at 1, but it is no divergence."""
        calls = ((slope, block) for word, slope in FLAT.items() for block in self.blocks if word in (block.name or ""))
        if result.certified or not all(slope in (block.facts.slopes or (slope,)) for slope, block in calls):
            return result
        corners = product(*([b.member(np.full(b.freedom, end), 1.0) for end in (0.0, 1.0)] for b in self.blocks))
        closed = ((system, members) for members in corners if (system := self.closed(members)) is not None)
        worst = max(
            (Worst(abs(np.linalg.eigvals(G.A)).max(), members, None) for G, members in closed), key=lambda w: w.value
        )
        if worst.value < 1 + AT_ONE:
            return replace(result, reason=NOT_LINEAR)
        witness = Witness.of(self, worst, self.time)
        attained = None if result.attained is None else float(worst.value)
        return replace(result, attained=attained, witness=witness, reason=f"This member is unstable: {witness}.")


@shown_multipliers.register
def _of_taps(claim: LoopTapsClaim, program: Replay) -> tuple[Multiplier, ...]:
    """p (h_0 q - the taps' sum of past q) - q (their sum of past p), with one shift register for each."""
    (m, L), lead, faded = claim.loop.delta[0].facts.slopes, program.values[0], claim.time.rho ** abs(claim.lags)
    behind, ahead = (int((sign * claim.lags).max(initial=0)) for sign in (-1, 1))
    within('states in this multiplier (engine="frequency" gives a short one)', n := behind + ahead, LIMITS["states"])
    p, q = np.array([-m, 1]), np.array([L, -1])
    A, B = block_diag([np.eye(size, k=-1) for size in (behind, ahead)]), np.zeros((n, 2))
    B[:behind][:1], B[behind:][:1] = q, p
    taps, later = np.zeros((2, n)), claim.lags > 0
    taps[later.astype(int), abs(claim.lags) - 1 + behind * later] = program.values[1:] * faded
    M = np.block([[np.array([[0, lead], [0, 0]]), -np.eye(2)], [np.zeros((2, 2))] * 2])
    psi = Realization(A, B, np.vstack([0 * taps, taps]), np.array([p, q, 0 * p, 0 * p]), claim.time.dt if n else None)
    return (Multiplier.from_factors(psi, (M + M.T) / 2, 1),)


def _taps_engine(question: Rate | Stability) -> TapsEngine | None:
    """For a loop around one gradient, unless the user has chosen the test or the multipliers."""
    loop, options = question.loop, question.options

    def claim_with(rho: float, lags: Array, nodes: Array) -> LoopTapsClaim:
        basis = Basis(lags=int(abs(lags)[abs(lags) <= SHORT_LAGS].max(initial=1)))
        return LoopTapsClaim(loop, question.quantity.name, replace(loop.time, rho=rho), lags, nodes, basis)

    chosen = question.test != "auto" or options.basis is not None or options.engine != "auto"
    return None if chosen else TapsEngine.of(partial(Characteristic.of_loop, loop), claim_with)


class _MethodLoopStability(Stability):
    """analyze(rho=), which proves every rate that rate() does."""

    slower: Spirals | None = None

    @cached_property
    def _engine(self) -> TapsEngine | None:
        """It has looked for the slowest run."""
        if (engine := _taps_engine(self)) is not None:
            run = engine.slowest(0.0, RATE_TOLERANCE)
            self.slower = run if run is not None and run.rho > self.time.rho else None
        return engine

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        super().look_harder(proven, tight)
        self.refuted = self.refuted or (self._engine is not None and self.slower is not None)

    def refinements(self, search: Search) -> Iterator[Strategy]:
        if not self.refuted and self._engine is not None and self.slower is None:
            yield replace(self._engine.line_search(0.0, search.tol)[1], claim_at=lambda *_: self.time.rho)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if self.slower is None or witness is not None:
            return super().unproven(search, stop, witness)
        return f"It is false: the rate {rounded(self.slower.rho, False, BOUND_DIGITS)} is attained by {self.slower}."


class _MethodLoopRate(Rate):
    """rate(), with taps at any lags, and with the nonlinear runs of the method's equations among the worst cases."""

    run: Spirals | None = None

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if (engine := _taps_engine(self)) is not None:
            self.run = engine.slowest(0.0, search.tol)
            if engine.estimate < 1:
                self.look()
                self.span, strategy = engine.line_search(self.limit, search.tol)
                yield strategy
            elif engine.finds_no_rate:
                self.seek_unstable(None)
                self._sought_unstable = self.refuted  # a failed proof may still point to a cycle
        if (search.certificate is None or self.run is None) and not self.refuted:
            yield from super().strategies(search)

    def look(self) -> None:
        super().look()
        if self.run is not None:
            self.worst = max(self.run.rho, self.worst or 0)

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        if proven is not None and self.run is None and (method := self._traced) is not None:
            self.run = spirals_near(method, self.quantity.value(proven), self.worst or 0, self.options.tol)
        if self.run is not None:
            self.worst = max(self.run.rho, self.worst or 0)
        elif proven is None or len(self.loop.blocks) > 1:  # with one gradient, the quick search has tried each slope
            super().look_harder(proven, tight)

    @property
    def _traced(self) -> Traced | None:
        assert isinstance(self.loop, MethodLoop)
        try:
            return self.loop._written._first
        except ValueError:  # it has no equations, or its matrices are too many to trace or rest only roughly
            return None

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        value, witness = super().attained(certificate, tight)
        if certificate is not None and self.run is None and (method := self._traced) is not None:
            self.run = slowest_spirals(method, certificate.rho, value or 0)
        if self.run is None or not isinstance(witness, Witness) or (value or 0) >= self.run.rho:
            return value, witness
        return self.run.rho, SpiralWitness(witness.loop, witness.plain, witness.frequency, self.run)

    def details(self, certificate: Certificate | None) -> Rows:
        rows, lags = super().details(certificate), getattr(certificate and certificate.claim, "lags", None)
        return rows if lags is None else (*rows, ("multipliers", f"taps at the lags {', '.join(map(str, lags))}"))
