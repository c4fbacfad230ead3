"""The loop as users meet it."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

from .analysis.local_questions import local_gain, region
from .analysis.norm_questions import norm
from .analysis.questions import Options, Question
from .blocks.base import Block
from .kernel.timebase import Time
from .multipliers.basis import Basis
from .result import Result
from .simulation.members import Instances

_TESTS = {"auto": "auto", "soft": "soft", "hard": "hard", "rho-hard": "hard", "soft-positive": "positive"}


class Feedback(Instances):
    """The loop v = G w, w = sign * Δ(v), for every Δ in a set.

    Parameters
    ----------
    G : a python-control system, continuous or discrete. It may be unstable. The blocks sit on its first inputs and
        outputs; what remains is the performance channel d -> e. It may also be an uncertain system, as `iqc.ss` and
        `iqc.tf` give; its parameters then follow the blocks of `delta`.
    delta : a block, a `Multiplier`, or a list of them (block diagonal).
    sign : +1, as in `StateSpace.lft`, or -1, as in `control.feedback`.

    Notes
    -----
    Every question returns a `Result` and takes these keywords:

    - `tol`: the relative distance from the best provable value at which the search stops;
    - `solver`: the name of an SDP solver that cvxpy knows, in place of the built-in ones;
    - `basis`: a `Basis` that fixes the multipliers' dynamics, in place of the automatic choice;
    - `engine`: "frequency" or "direct", in place of the automatic choice.

    Examples
    --------
    >>> import control as ct
    >>> import iqc_control as iqc
    >>> loop = iqc.Feedback(ct.tf([1], [1, 3, 3, 1]), iqc.Parameter(1, 3), sign=-1)
    >>> loop.analyze().certified
    True
    >>> round(loop.margin().bound, 1)  # the gain may fall to -1
    3.0
    """

    def analyze(
        self,
        method: str = "auto",
        rho: float | None = None,
        *,
        decay: float | None = None,
        tol: float = 1e-3,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
    ) -> Result:
        """Prove that every member is well-posed and stable, at the rate `rho` (discrete) or `decay` (continuous).

        `method` is "soft" (thesis Theorems 3-5: P of any sign), "hard" (Theorem 1: hard IQCs and P > 0), "rho-hard"
        (Theorem 2: that, at a rate), "soft-positive" (the soft test with P > 0 forced), or "auto".
        """
        if method == "rho-hard" and rho is None and decay is None:
            raise ValueError("method='rho-hard' needs a rate: rho= in discrete time, decay= in continuous time")
        options = Options(tol, solver, basis, engine, _test(method))
        return Question(self, "stability", options, self._at_rate(rho, decay)).answer()

    def rate(
        self,
        method: str = "auto",
        *,
        tol: float | None = None,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
    ) -> Result:
        """Prove how fast every member converges (thesis Theorem 6).

        In discrete time the bound is the smallest ρ with ‖x_k‖ ≤ c ρ^k ‖x_0‖, and `tol` (1e-4) is relative to 1 - ρ.
        In continuous time it is the largest α with ‖x(t)‖ ≤ c exp(-α t) ‖x(0)‖. `method` is as in `analyze`.
        """
        discrete = self.time.discrete
        options = Options((1e-4 if discrete else 1e-3) if tol is None else tol, solver, basis, engine, _test(method))
        return Question(self, "rate" if discrete else "decay rate", options, self.time).answer()

    def margin(
        self,
        of: str | Block | Iterable[str | Block] | None = None,
        *,
        tol: float = 1e-3,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
    ) -> Result:
        """Prove the largest factor by which the blocks may grow about their nominal with every member stable.

        `of` names the blocks that grow, by default all; the others keep their size.
        """
        return Question(self, "margin", Options(tol, solver, basis, engine), self.time, self._growing(of)).answer()

    def gain(
        self,
        energy: float | None = None,
        *,
        tol: float = 1e-3,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
    ) -> Result:
        """Prove that every member is stable, and bound the worst induced 2-norm from d to e.

        With `energy`, bound the local gain of a loop with `Saturation`, `Deadzone` or `RateLimit` blocks: from rest,
        for every d whose integral (in discrete time, sum) of `|d|²` is at most `energy`. The limits of `region` apply.
        """
        self._need_performance("gain")
        options = Options(tol, solver, basis, engine)
        if energy is not None:
            return local_gain(self, energy, options)
        return Question(self, "gain", options, self.time).answer()

    def h2(
        self, *, tol: float = 1e-3, solver: str | None = None, basis: Basis | None = None, engine: str = "auto"
    ) -> Result:
        """Prove that every member is stable, and bound the worst impulse-to-energy norm from d to e.

        Its square is the energy of e after a unit impulse from rest, summed over the entries of d. For a linear
        time-invariant member that is the H2 norm, and the variance of e under unit white noise. Up to 1000 states.

        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")]))
        >>> round(loop.h2().bound, 2)  # 1 / sqrt(2 a)
        0.5
        """
        self._need_performance("h2")
        return norm(self, "h2", Options(tol, solver, basis, engine))

    def peak(
        self, *, tol: float = 1e-3, solver: str | None = None, basis: Basis | None = None, engine: str = "auto"
    ) -> Result:
        """Prove that every member is stable, and bound the Euclidean norm of e(t) at all times.

        The bound holds from rest, for every d of unit energy (the energy-to-peak gain). Up to 1000 states.
        """
        self._need_performance("peak")
        return norm(self, "peak", Options(tol, solver, basis, engine))

    def region(
        self,
        shape: Any = None,
        *,
        tol: float = 1e-3,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
    ) -> Result:
        """Prove from which states of G a loop with `Saturation`, `Deadzone` or `RateLimit` blocks returns, with d = 0.

        The bound is the radius of the largest proven ball, or the largest proven multiple of `shape`: a vector of
        half-axes, or the matrix S of the ellipsoid x'Sx <= 1. It is infinite if the loop is globally stable.
        `result.ellipsoid` is the whole proven set. Blocks start at rest. Up to 40 states and 10 devices.

        >>> import control as ct
        >>> import iqc_control as iqc
        >>> result = iqc.Feedback(ct.ss(1.2, 1, -0.7, 0, dt=1), iqc.Saturation(1)).region()
        >>> round(result.bound, 1), round(result.attained, 1)
        (5.0, 5.0)
        """
        return region(self, shape, Options(tol, solver, basis, engine))

    def _need_performance(self, question: str) -> None:
        if not (self.nd and self.ne):
            raise ValueError(
                f"{question}() needs a performance channel, but beyond the blocks' signals G has "
                f"{self.nd} inputs and {self.ne} outputs"
            )

    def _at_rate(self, rho: float | None, decay: float | None) -> Time:
        if (decay if self.time.discrete else rho) is not None:
            raise ValueError("a discrete loop takes its rate as rho=, a continuous one as decay=")
        if rho is not None and not (isinstance(rho, numbers.Real) and 0 < rho <= 1):
            raise ValueError(f"rho must be in (0, 1], not {rho!r}")
        if decay is not None and not (isinstance(decay, numbers.Real) and 0 <= decay < math.inf):
            raise ValueError(f"decay must be finite and not negative, not {decay!r}")
        return Time(self.time.dt, 1.0 if rho is None else float(rho), float(decay or 0))

    def _growing(self, of: str | Block | Iterable[str | Block] | None) -> tuple[bool, ...]:
        chosen = set(range(len(self.delta))) if of is None else set()
        for wanted in [] if of is None else [of] if isinstance(of, str | Block) else of:
            name = wanted.name or wanted if isinstance(wanted, Block) else wanted
            entries = {i for i, block in enumerate(self.delta) if block is wanted or block.name == name}
            if not entries:
                names = sorted({block.name for block in self.delta if block.name})
                raise ValueError(f"of= names {wanted!r}, which is no block of the loop; its names are {names}")
            chosen |= entries
        return tuple(bool(chosen & set(port.entries)) for port in self.ports)


def _test(method: str) -> str:
    if method not in _TESTS:
        raise ValueError(f"method must be one of {', '.join(map(repr, _TESTS))}, not {method!r}")
    return _TESTS[method]
