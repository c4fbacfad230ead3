"""The loop that `Feedback` returns for a `TimeVarying` plant."""

from dataclasses import dataclass
from typing import NoReturn, Self

from .analysis.margin import Named
from .analysis.time_varying import VaryingGain, VaryingMargin, VaryingPeak, VaryingRate, VaryingStability
from .interconnection.time_varying import VaryingLoop
from .multipliers.basis import Basis
from .numerics.validation import at_rate
from .result import Result
from .search.answer import answer
from .search.options import TOLERANCE, Options, rate_tolerance
from .worstcase.time_varying import VaryingWitness


@dataclass(frozen=True, eq=False, init=False, repr=False)
class TimeVaryingFeedback(VaryingLoop):
    """The loop v = G w, w = sign * Δ(v), where G is a `TimeVarying` plant. `Feedback(G, delta, sign)` makes one."""

    tag = "problem.time_varying/1"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a loop with a TimeVarying plant has no {name}. It answers analyze(), gain() and peak() and, if it is "
            "periodic, margin() and rate()"
        )

    def _need_period(self, what: str) -> None:
        if not self.G.periodic:
            raise ValueError(
                f"{what} is about all time, but this plant ends after {len(self.G.plants)} steps. Ask for gain() or "
                "peak(), or give periodic=True if the steps repeat"
            )

    def analyze(
        self,
        rho: float | None = None,
        *,
        tol: float = TOLERANCE,
        basis: Basis | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, VaryingWitness]:
        """Prove that every member is well-posed and stable, perhaps at a given rate.

        On a finite horizon that means a finite gain over it.

        Parameters
        ----------
        rho : float, optional
            For a periodic plant, prove that the state decays as rho^k.
        tol, basis, effort, progress
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If a rate is asked on a finite horizon.

        Examples
        --------
        >>> import control as ct
        >>> import iqc_control as iqc
        >>> steps = [ct.ss(a, 1, 1, 0, dt=1) for a in (2.0, 0.0)]
        >>> loop = iqc.Feedback(iqc.TimeVarying(steps, periodic=True), iqc.Parameter(-0.1, 0.1))
        >>> loop.analyze().certified
        True
        """
        if rho is not None:
            self._need_period("a rate")
        options = Options(tol, None, basis, effort=effort, progress=progress)
        return answer(VaryingStability(self, options, at_rate(self.time.dt, rho, None)))

    def gain(
        self,
        *,
        tol: float = TOLERANCE,
        basis: Basis | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, VaryingWitness]:
        """Bound the worst induced 2-norm from d to e, from rest.

        The sums run over the horizon or, for a periodic plant, over all time. Then every member is proven stable.

        Parameters
        ----------
        tol, basis, effort, progress
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the loop has no performance channel.

        Examples
        --------
        >>> import control as ct
        >>> import iqc_control as iqc
        >>> steps = [ct.ss(a, 1, 1, 0, dt=1) for a in (2.0, 0.0)]
        >>> loop = iqc.Feedback(iqc.TimeVarying(steps, periodic=True), [])
        >>> round(loop.gain().bound, 1)
        2.4
        """
        return answer(VaryingGain(self, Options(tol, None, basis, effort=effort, progress=progress)))

    def peak(
        self,
        *,
        tol: float = TOLERANCE,
        basis: Basis | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, VaryingWitness]:
        """Bound the Euclidean norm of e at every step, from rest, for every d whose squares sum to at most 1.

        The proof holds a bound for each step, which `plots.tube` shows.

        Parameters
        ----------
        tol, basis, effort, progress
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the loop has no performance channel.

        Examples
        --------
        >>> import control as ct
        >>> import iqc_control as iqc
        >>> steps = [ct.ss(a, 1, 1, 0, dt=1) for a in (2.0, 0.0)]
        >>> loop = iqc.Feedback(iqc.TimeVarying(steps, periodic=True), [])
        >>> round(loop.peak().bound, 1)
        2.2
        """
        return answer(VaryingPeak(self, Options(tol, None, basis, effort=effort, progress=progress)))

    def margin(
        self,
        of: Named = None,
        *,
        tol: float = TOLERANCE,
        basis: Basis | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, VaryingWitness]:
        """Prove the largest factor by which the blocks may grow about their nominal with every member stable.

        The plant must be periodic.

        Parameters
        ----------
        of : str, Block or a list of them, optional
            The blocks that grow, by default all.
        tol, basis, effort, progress
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the horizon is finite, or no block can grow.

        Examples
        --------
        >>> import control as ct
        >>> import iqc_control as iqc
        >>> steps = [ct.ss(a, 1, 1, 0, dt=1) for a in (2.0, 0.0)]
        >>> loop = iqc.Feedback(iqc.TimeVarying(steps, periodic=True), iqc.Parameter(-0.1, 0.1))
        >>> round(loop.margin().bound, 1)  # where (2 + delta) delta is 1
        4.1
        """
        self._need_period("margin()")
        return answer(VaryingMargin(self, Options(tol, None, basis, effort=effort, progress=progress), of))

    def rate(
        self,
        *,
        tol: float | None = None,
        basis: Basis | None = None,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, VaryingWitness]:
        """Prove the smallest ρ with ‖x_k‖ ≤ c ρ^k ‖x_0‖, where k counts steps and not periods.

        The plant must be periodic.

        Parameters
        ----------
        tol, basis, effort, progress
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the horizon is finite.

        Examples
        --------
        >>> import control as ct
        >>> import iqc_control as iqc
        >>> steps = [ct.ss(a, 1, 1, 0, dt=1) for a in (2.0, 0.0)]
        >>> loop = iqc.Feedback(iqc.TimeVarying(steps, periodic=True), iqc.Parameter(-0.1, 0.1))
        >>> round(loop.rate().bound, 2)
        0.46
        """
        self._need_period("rate()")
        tol = rate_tolerance(tol, self.time)
        return answer(VaryingRate(self, Options(tol, None, basis, effort=effort, progress=progress)))
