"""What the named deterministic methods return: a loop that is also a written method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from itertools import product
from typing import Any, Self

import control as ct
import numpy as np

from ..analysis.rate import Rate
from ..blocks.base import Block
from ..kernel.check import Certificate
from ..loop import Feedback
from ..numerics.statespace import Array
from ..result import Result
from ..search.answer import answer
from ..search.options import Options, rate_tolerance
from ..search.question import Attained
from ..search.strategy import AIM, Tightness, closeness
from ..worstcase import Worst
from ..worstcase.witness import Witness
from .lyapunov import Lyapunov
from .questions import NOT_LINEAR
from .spirals import Spirals, faster, slowest_spirals, spirals
from .tracing import Traced
from .written import WrittenMethod

Equations = Callable[[], WrittenMethod]


@dataclass(frozen=True, eq=False, repr=False)
class SpiralWitness(Witness):
    """A nonlinear `run` that attains the rate. It needs several dimensions, so all else shows the worst quadratic."""

    tag = "witness.members_and_spirals/1"

    run: Spirals | None = None

    def __str__(self) -> str:
        return f"{self.run} (the worst quadratic has {super().__str__()})"


class MethodLoop(Feedback):
    """A named method: a `Feedback`, which also answers the questions of a `WrittenMethod`."""

    tag = "problem.method_loop/1"

    _equations: Equations | None = None

    @classmethod
    def of(cls, following: Array, outputs: Array, blocks: Sequence[Block], equations: Equations | None) -> Self:
        """From the next state and the outputs, as rows over the states, the blocks' outputs and the noise."""
        n = len(following)
        matrices = following[:, :n], following[:, n:], outputs[:, :n], outputs[:, n:]
        loop = cls(ct.StateSpace(*matrices, 1, remove_useless_states=False), blocks)
        vars(loop)["_equations"] = equations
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
        if self._equations is None or {"inputs", "outputs"} & set(options):
            return self._explained(super().rate(method, **options))
        tol = rate_tolerance(options.pop("tol", None), self.time)
        return self._explained(answer(_RateWithSpirals(self, Options(tol, **options), method)))

    @wraps(Feedback.analyze, assigned=["__doc__"])
    def analyze(self, *arguments: Any, **options: Any) -> Result:
        return self._explained(super().analyze(*arguments, **options))

    @wraps(WrittenMethod.sublinear)
    def sublinear(self, **options: Any) -> Result:
        return self._written.sublinear(**options)

    @wraps(WrittenMethod.after)
    def after(self, N: int, measure: str = "distance", **options: Any) -> Result:
        return self._written.after(N, measure, **options)

    @wraps(WrittenMethod.noise)
    def noise(self, **options: Any) -> Result:
        return self._written.noise(**options)

    def _lyapunov(self, certificate: Certificate) -> Lyapunov:
        """A loop's proof has a storage of any sign in the filters' states, so the equations are asked for theirs."""
        if getattr(certificate.claim, "question", None) not in ("rate", "stability"):
            raise ValueError("lyapunov() is for a result of rate(), analyze(), sublinear() or noise()")
        return self._written.rate().lyapunov()

    def _explained(self, result: Result) -> Result:
        """A flat function keeps a method where it is. As a loop that is a pole at 1, but it is no divergence."""
        ends = {block.name: block.facts.slopes or () for block in self.blocks}
        if result.certified or not (0 in ends.get("gradient", ()) or 1 in ends.get("smooth prox", ())):
            return result
        corners = product(*([b.member(np.full(b.freedom, end), 1.0) for end in (0.0, 1.0)] for b in self.blocks))
        closed = ((system, members) for members in corners if (system := self.closed(members)) is not None)
        worst = max(
            (Worst(abs(np.linalg.eigvals(G.A)).max(), members, None) for G, members in closed), key=lambda w: w.value
        )
        if worst.value < 1 + 1e-7:  # beyond the rounding of a double pole at 1
            return replace(result, reason=NOT_LINEAR)
        witness = Witness.of(self, worst, self.time)
        attained = None if result.attained is None else float(worst.value)
        return replace(result, attained=attained, witness=witness, reason=f"This member is unstable: {witness}.")


class _RateWithSpirals(Rate):
    """rate(), with the nonlinear runs of the method's equations among the worst cases."""

    run: Spirals | None = None

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        if proven is not None and (method := self._traced) is not None:
            rho = faster(self.quantity.value(proven), AIM * closeness(self.options.tol))
            self.run = (spirals(method, rho) if rho > (self.worst or 0) else None) or self.run
        if self.run is not None:
            self.worst = self.run.rho
        elif (
            proven is None or len(self.loop.blocks) > 1
        ):  # with one gradient, the quick search has tried each curvature
            super().look_harder(proven, tight)

    @property
    def _traced(self) -> Traced | None:
        assert isinstance(self.loop, MethodLoop)
        try:
            return self.loop._written._first
        except ValueError:  # its matrices are too many to trace, or rest only to a coarser rounding
            return None

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        value, witness = super().attained(certificate, tight)
        if certificate is not None and self.run is None and (method := self._traced) is not None:
            self.run = slowest_spirals(method, certificate.rho, value or 0)
        if self.run is None or not isinstance(witness, Witness) or (value or 0) >= self.run.rho:
            return value, witness
        return self.run.rho, SpiralWitness(witness.loop, witness.plain, witness.frequency, self.run)
