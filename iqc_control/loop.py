"""The loop as users meet it."""

from typing import Any, Self, cast

from numpy.typing import ArrayLike

from .analysis.added_block import performance_margin
from .analysis.bounded_input import BoundedInput
from .analysis.by_cells import BandGain
from .analysis.dead_times import with_conditions, with_dead_times
from .analysis.gain import Gain
from .analysis.h2_peak import H2Norm, PeakGain
from .analysis.local_gain import LocalGain
from .analysis.margin import Margin, Named
from .analysis.rate import Rate
from .analysis.region import region_question
from .analysis.review import Review
from .analysis.sensitivity import Shrinking
from .analysis.stability import Stability
from .analysis.step_info import Overshoot, SettlingTime, StepInfo
from .interconnection.hidden_modes import minimal_loop
from .interconnection.signals import Signals, with_diagram
from .interconnection.time_varying import TimeVarying
from .multipliers.basis import Basis
from .numerics.state_names import State
from .numerics.validation import at_rate, positive
from .result import Result
from .search.answer import answer
from .search.options import TOLERANCE, Options, rate_tolerance
from .simulation.members import LoopWithMembers
from .tunable_loop import TunableLoop
from .varying_loop import TimeVaryingFeedback
from .worstcase.witness import Witness

DATA = ("G", "delta", "sign", "nv", "nw", "nd", "ne")
"""The attributes of a loop that the manual shows."""


class Feedback(Review, TunableLoop):
    """The loop v = G w, w = sign * Δ(v), for every Δ in a set.

    Parameters
    ----------
    G : StateSpace, TransferFunction, TimeVarying or an uncertain system
        Continuous or discrete; it may be unstable. The blocks sit on its first inputs and outputs, and what remains is
        the performance channel d -> e. The parameters of an uncertain system follow the blocks of `delta`.
    delta : Block, Multiplier or a list of them
        The set of Δ, block diagonal.
    sign : int, optional
        +1, as in `StateSpace.lft`, or -1, as in `control.feedback`.

    Raises
    ------
    TypeError, ValueError
        If G is not linear and proper, or the blocks do not fit its channels or its timebase.

    Notes
    -----
    Every question returns a `Result` and takes these keywords:

    - `inputs`, `outputs`: any signals of the diagram, in place of the loop's own d and e, as for `between`;
    - `tol`: the relative distance from the best provable value at which the search stops;
    - `solver`: the name of an SDP solver that cvxpy knows, in place of the built-in ones;
    - `basis`: a `Basis` that fixes the multipliers' dynamics, in place of the automatic choice;
    - `engine`: "cells", "frequency" or "direct", in place of the automatic choice;
    - `effort`: a factor on the work that the searches for the proof and for the worst case may do;
    - `progress`: whether to show a bar with the bound and the attained value so far.

    Ctrl-C raises `Interrupted`, which holds the best checked result.

    References
    ----------
    A. Megretski and A. Rantzer, "System analysis via integral quadratic constraints", IEEE Transactions
    on Automatic Control, 1997.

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

    tag = "problem.feedback/1"

    def __new__(cls, G: Any = None, *args: Any, **options: Any) -> Self:
        """A `TimeVarying` plant gets a loop of its own class, which has the questions that apply to it."""
        if isinstance(G, TimeVarying):
            return cast(Self, TimeVaryingFeedback(G, *args, **options))
        return super().__new__(cls)

    def __dir__(self) -> list[str]:
        """Tab completion shows what users call, and not what the searches use."""
        classes = type(self).__mro__[: type(self).__mro__.index(LoopWithMembers) + 1]
        return sorted({*DATA, *(name for cls in classes for name in vars(cls) if not name.startswith("_"))} - {"tag"})

    def between(self, inputs: Signals = None, outputs: Signals = None) -> Self:
        return self._passed_on(super().between(inputs, outputs), lambda loop: loop.between(inputs, outputs))

    between.__doc__ = Review.between.__doc__

    def _sensitivity(self, result: Result[Self, Witness], factor: float) -> dict[str, float]:
        return Shrinking(result, factor).ranked()

    def minreal(self) -> Self:
        """The loop without the modes that are hidden for every member: nothing drives them, or nothing reads them.

        The blocks' signals count as inputs and outputs. Zeros and exact arithmetic decide, never a threshold. A hidden
        mode that is unstable goes too, so results about the new loop say nothing of it.

        Returns
        -------
        Feedback
            With the same signals. The states that remain keep their names. Where the loop cancels a weight's pole in
            a way that depends on constant parameters, these are repeated more often, and follow the other blocks.

        Warns
        -----
        UserWarning
            If a mode that is not stable stays because it is hidden only up to rounding.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> drag = iqc.Parameter(1, 2, name="drag")
        >>> rotor = iqc.ss([[0, 1], [0, -drag]], [0, 1], [0, 1], 0, states=["angle", "speed"])
        >>> iqc.interconnect(rotor).minreal().G.state_labels
        ['speed']
        """
        smaller = with_diagram(type(self)(*minimal_loop(self), self.sign), self.diagram and self.diagram.minreal())
        return self._passed_on(smaller, type(self).minreal)

    def analyze(
        self,
        method: str = "auto",
        rho: float | None = None,
        *,
        decay: float | None = None,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, Witness]:
        """Prove that every member is well-posed and stable, perhaps at a given rate.

        Parameters
        ----------
        method : str, optional
            "soft" (thesis Theorems 3 to 6: P of any sign), "hard" (Theorems 1 and 2: hard IQCs and P > 0),
            "rho-hard" (that, at a rate), "soft-positive" (the soft test with P > 0 forced), or "auto".
        rho : float, optional
            In discrete time, prove that the state decays as rho^k.
        decay : float, optional
            In continuous time, prove that it decays as exp(-decay t).
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            Its `bound` is `None`. If it is not certified, its `witness` may be an unstable member.

        Raises
        ------
        ValueError
            If the rate is that of the other timebase.

        References
        ----------
        A. Megretski and A. Rantzer, "System analysis via integral quadratic constraints", IEEE Transactions
        on Automatic Control, 1997.

        B. Hu, "A Robust Control Perspective on Optimization of Strongly-Convex Functions", PhD thesis, University of
        Minnesota, 2016, chapters 2 to 4.

        Examples
        --------
        >>> import control as ct
        >>> import iqc_control as iqc
        >>> loop = iqc.Feedback(ct.tf([1], [1, -0.5], True), iqc.Sector(0, 1), sign=-1)
        >>> loop.analyze().certified, loop.analyze(rho=0.4).certified
        (True, False)
        """
        if method == "rho-hard" and rho is None and decay is None:
            raise ValueError("method='rho-hard' needs a rate: rho= in discrete time, decay= in continuous time")
        options = Options(tol, solver, basis, engine, effort, progress)
        time = at_rate(self.time.dt, rho, decay)
        return answer(
            with_dead_times(self.between(inputs, outputs), lambda loop: Stability(loop, options, method, time))
        )

    def rate(
        self,
        method: str = "auto",
        *,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float | None = None,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, Witness]:
        """Prove how fast every member converges.

        Parameters
        ----------
        method : str, optional
            "soft" (thesis Theorems 3 to 6: P of any sign), "hard" (Theorems 1 and 2: hard IQCs and P > 0),
            "rho-hard" (that, at a rate), "soft-positive" (the soft test with P > 0 forced), or "auto".
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            In discrete time the bound is the smallest ρ with ‖x_k‖ ≤ c ρ^k ‖x_0‖, and `tol` (1e-4) is relative to
            1 - ρ. In continuous time it is the largest α with ‖x(t)‖ ≤ c exp(-α t) ‖x(0)‖.

        Raises
        ------
        ValueError
            If a keyword has an unknown value.

        References
        ----------
        R. Boczar, L. Lessard and B. Recht, "Exponential convergence bounds using integral quadratic constraints", IEEE
        Conference on Decision and Control, 2015.

        B. Hu, "A Robust Control Perspective on Optimization of Strongly-Convex Functions", PhD thesis, University of
        Minnesota, 2016, Theorem 6.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")]))
        >>> round(loop.rate().bound, 2)
        2.0
        """
        options = Options(rate_tolerance(tol, self.time), solver, basis, engine, effort, progress)
        return answer(with_dead_times(self.between(inputs, outputs), lambda loop: Rate(loop, options, method)))

    def margin(
        self,
        of: Named = None,
        *,
        gain: float | None = None,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, Witness]:
        """Prove the largest factor by which the blocks may grow about their nominal with every member stable.

        Parameters
        ----------
        of : str, Block or a list of them, optional
            The blocks that grow, by default all. The others keep their size.
        gain : float, optional
            Ask also that the gain from d to e stays at most this.
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            A bound above 1 proves the set as it stands stable. The bound is at most 1e6.

        Raises
        ------
        ValueError
            If `of` names no block of the loop, or none that can grow.

        References
        ----------
        A. Megretski and A. Rantzer, "System analysis via integral quadratic constraints", IEEE Transactions
        on Automatic Control, 1997.

        M. K. H. Fan, A. L. Tits and J. C. Doyle, "Robustness in the presence of mixed parametric uncertainty and
        unmodeled dynamics", IEEE Transactions on Automatic Control, 1991.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")]))
        >>> round(loop.margin().bound, 2)  # a = 5 - 3 * 1.67 is 0
        1.67
        """
        options = Options(tol, solver, basis, engine, effort, progress)
        own = self.between(inputs, outputs)
        if gain is not None:
            return answer(performance_margin(own, options, positive(gain, "gain"), of))
        return answer(with_dead_times(own, lambda loop: Margin(loop, options, of if loop is own else None)))

    def gain(
        self,
        energy: float | None = None,
        *,
        band: ArrayLike | None = None,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, Witness]:
        """Prove that every member is stable, and bound the worst induced 2-norm from d to e.

        Parameters
        ----------
        energy : float, optional
            Bound the local gain of a loop with `Saturation`, `Deadzone` or `RateLimit` blocks: from rest, for every d
            whose integral (in discrete time, sum) of `|d|²` is at most this. The limits of `region` apply.
        band : (float, float), optional
            Bound the gain only between these frequencies, in radians per time unit. The upper one may be infinite.
            The blocks must be linear and time-invariant.
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            For a linear time-invariant member the gain is its H∞ norm.

        Raises
        ------
        ValueError
            If the loop has no performance channel.

        References
        ----------
        A. Megretski and A. Rantzer, "System analysis via integral quadratic constraints", IEEE Transactions
        on Automatic Control, 1997.

        H. Hindi and S. Boyd, "Analysis of linear systems with saturation using convex optimization", IEEE Conference
        on Decision and Control, 1998.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")]))
        >>> round(loop.gain().bound, 2)  # 1 / a
        0.5
        """
        options = Options(tol, solver, basis, engine, effort, progress)
        if band is not None:
            if energy is not None:
                raise ValueError("band= is for linear loops and energy= for saturating ones, so give only one of them")
            return answer(with_conditions(self.between(inputs, outputs), lambda loop: BandGain(loop, options, band)))
        if energy is not None:
            return answer(with_conditions(self.between(inputs, outputs), lambda loop: LocalGain(loop, options, energy)))
        return answer(with_dead_times(self.between(inputs, outputs), lambda loop: Gain(loop, options)))

    def h2(
        self,
        *,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, Witness]:
        """Prove that every member is stable, and bound the worst impulse-to-energy norm from d to e.

        Its square is the energy of e after a unit impulse from rest, summed over the entries of d.

        Parameters
        ----------
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            For a linear time-invariant member this is the H2 norm: the deviation of e under unit white noise.

        Raises
        ------
        ValueError
            If the loop has no performance channel, or more than 1000 states.

        References
        ----------
        S. Boyd, L. El Ghaoui, E. Feron and V. Balakrishnan, "Linear Matrix Inequalities in System and Control Theory",
        SIAM, 1994.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")]))
        >>> round(loop.h2().bound, 2)  # 1 / sqrt(2 a)
        0.5
        """
        options = Options(tol, solver, basis, engine, effort, progress)
        return answer(with_dead_times(self.between(inputs, outputs), lambda loop: H2Norm(loop, options)))

    def peak(
        self,
        *,
        amplitude: float | None = None,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, Witness]:
        """Prove that every member is stable, and bound the Euclidean norm of e(t) at all times.

        Parameters
        ----------
        amplitude : float, optional
            Bound it for every d whose Euclidean norm is at most this at all times, such as a quantizer's error.
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            The bound holds from rest, for every d of unit energy (the energy-to-peak gain) or within `amplitude` (that
            times the peak-to-peak gain). In the second case `witness.simulate()` shows the worst d at work.

        Raises
        ------
        ValueError
            If the loop has no performance channel, or more than 1000 states.

        References
        ----------
        S. Boyd, L. El Ghaoui, E. Feron and V. Balakrishnan, "Linear Matrix Inequalities in System and Control Theory",
        SIAM, 1994.

        J. Abedor, K. Nagpal and K. Poolla, "A linear matrix inequality approach to peak-to-peak gain minimization",
        International Journal of Robust and Nonlinear Control, 1996.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")]))
        >>> round(loop.peak().bound, 2)  # with one output, the H2 norm
        0.5
        >>> round(loop.peak(amplitude=3).bound, 1)  # 3 / a
        1.5
        """
        options = Options(tol, solver, basis, engine, effort, progress)
        if amplitude is not None:
            return answer(BoundedInput(self.between(inputs, outputs), options, amplitude))
        return answer(with_dead_times(self.between(inputs, outputs), lambda loop: PeakGain(loop, options)))

    def step_info(
        self,
        *,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> StepInfo[Self]:
        """Prove that every member is stable, and bound the worst overshoot and settling time of the step response.

        Each member counts against its own final value, as in `control.step_info`. The results prove nothing, and say
        why, if some member's final value is 0, or if a block varies in time or is a device. `Dynamics` has a bound
        only where it leaves the final value alone, as under integral action.

        Parameters
        ----------
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`. A `basis` or a `solver` asks for a proof by IQCs, in
            place of an expansion in the parameters.

        Returns
        -------
        StepInfo
            Its `overshoot` (in percent) and its `settling_time` (to within 2%) are each a `Result`. The proofs can be
            loose, so read `attained` too. `witness.simulate()` gives the worst step response.

        Raises
        ------
        ValueError
            Unless there is one input and one output.

        References
        ----------
        B. Hu, "A Robust Control Perspective on Optimization of Strongly-Convex Functions", PhD thesis, University of
        Minnesota, 2016, chapter 2.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> info = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(1, 1.2, name="c"), 1])).step_info()
        >>> round(info.overshoot.attained, 1), info.overshoot.witness.named, info.overshoot.bound < 16.5
        (16.3, {'c': 1.0}, True)
        """
        loop, options = self.between(inputs, outputs), Options(tol, solver, basis, engine, effort, progress)
        first = Overshoot(loop, options)
        return StepInfo(answer(first), answer(SettlingTime(loop, options, first)))

    def region(
        self,
        shape: State | None = None,
        *,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Self, Witness]:
        """Prove from which states of G a loop with `Saturation`, `Deadzone` or `RateLimit` blocks returns, with d = 0.

        Parameters
        ----------
        shape : array_like or dict, optional
            A vector of half-axes, or the matrix S of the ellipsoid x'Sx <= 1. By default the unit ball. A dict gives
            half-axes by the states' names; those that it leaves out are 0.
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            The bound is the largest proven multiple of `shape`, and infinite if the loop is globally stable.
            `result.ellipsoid` is the whole proven set. Blocks start at rest.

        Raises
        ------
        ValueError
            If `shape` does not fit the states, or the loop is too large: 60 states with 3 devices, 40 with 10.

        References
        ----------
        J. M. Gomes da Silva and S. Tarbouriech, "Antiwindup design with guaranteed regions of stability: an LMI-based
        approach", IEEE Transactions on Automatic Control, 2005.

        Examples
        --------
        >>> import control as ct
        >>> import iqc_control as iqc
        >>> result = iqc.Feedback(ct.ss(1.2, 1, -0.7, 0, dt=1), iqc.Saturation(1)).region()
        >>> round(result.bound, 1), round(result.attained, 1)
        (5.0, 5.0)
        """
        return answer(
            region_question(self.between(inputs, outputs), Options(tol, solver, basis, engine, effort, progress), shape)
        )
