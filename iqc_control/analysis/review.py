"""What a design review asks of a loop: margins at a break point, robust performance, and curves over frequency."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_stability
from ..interconnection.signals import Signals, WithSignals, broken_at, own_signals
from ..kernel.check import Claim
from ..kernel.theorems.added_block import AddedBlockClaim
from ..kernel.theorems.crossover import CrossoverClaim
from ..multipliers.basis import Basis
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..numerics.validation import matrix, number
from ..result import Result
from ..search.answer import answer
from ..search.options import TOLERANCE, Options
from ..search.question import Question
from ..worstcase.at_frequencies import peak_of_mu
from ..worstcase.witness import Witness
from .added_block import QUESTIONS, DelayMargin, DiskMargin, GainDown, GainUp, robust_performance, typical_delay
from .by_cells import BandGain, Crossover, require_below_nyquist, without_response
from .curve import Curve
from .curve_questions import GainCurve, Mu
from .dead_times import with_conditions, with_dead_times
from .frequencies import chosen_frequencies
from .gain import Gain
from .margin import Margin
from .margins import StabilityMargins
from .stability import Stability

FEW_FREQUENCIES, MOST_FREQUENCIES, CURVE_ENTRIES = 250, 10_000, 2_000_000
"""A curve takes the first many for any loop. The last, over its squared inputs and outputs, keeps it within 2 GiB."""


class Review(WithSignals):
    """The questions of `Feedback` that a design review asks."""

    def disk_margin(
        self,
        at: Signals,
        skew: float = 0.0,
        *,
        tol: float = TOLERANCE,
        solver: str | None = None,
        basis: Basis | None = None,
        engine: str = "auto",
        effort: float = 1.0,
        progress: bool = False,
    ) -> Result[Loop, Witness]:
        """Prove by how much gain and phase may change together, at one signal or at several at once.

        Each signal is multiplied by its own factor (1 + (1 - skew) δ / 2) / (1 - (1 + skew) δ / 2), where δ is any
        stable linear system of norm up to the disk size α. The loop's blocks may be nonlinear.

        Parameters
        ----------
        at : str or list of str
            The break points: signals of the diagram, as for `between`.
        skew : float, optional
            0 weighs rising and falling gains alike, -1 gives the margin 1 / ‖T‖, and 1 gives 1 / ‖S‖.
        tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            The bound is α. It prints the gains in dB and the phase in degrees that this disk holds.

        Raises
        ------
        ValueError
            If `at` is no signal from one part to another.

        References
        ----------
        P. Seiler, A. Packard and P. Gahinet, "An introduction to disk margins", IEEE Control Systems Magazine, 2020.

        Examples
        --------
        >>> import control as ct, iqc_control as iqc
        >>> plant = iqc.tf([iqc.Parameter(1, 2, name="k")], [1, 3, 3, 1], inputs="u", outputs="y")
        >>> loop = iqc.interconnect([plant, ct.tf(-1, 1, inputs="y", outputs="u")])
        >>> round(loop.disk_margin("u").bound, 2)
        0.81
        """
        options = Options(tol, solver, basis, engine, effort, progress)
        return answer(DiskMargin(broken_at(self, at), options, number(skew, "skew")))

    def stability_margins(
        self, at: Signals, *, tol: float = TOLERANCE, effort: float = 1.0, progress: bool = False
    ) -> StabilityMargins:
        """Prove the gain, phase and delay margins that every member has at one signal, with the other loops closed.

        Parameters
        ----------
        at : str
            The break point: a signal of the diagram, as for `between`.
        tol, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        StabilityMargins
            `gain_up` is at most 1e6, and `gain_down` 0 if the loop may be opened. Beside nonlinear or time-varying
            blocks a phase has no meaning, and a delay in discrete time is of whole steps.

        Raises
        ------
        ValueError
            If `at` is not one signal from one part to another.

        References
        ----------
        K. J. Åström and R. M. Murray, Feedback Systems, 2008.

        Examples
        --------
        >>> import control as ct, iqc_control as iqc
        >>> plant = iqc.tf([iqc.Parameter(1, 2, name="k")], [1, 3, 3, 1], inputs="u", outputs="y")
        >>> margins = iqc.interconnect([plant, ct.tf(-1, 1, inputs="y", outputs="u")]).stability_margins("u")
        >>> round(margins.gain_up.bound, 1), round(margins.phase.bound)
        (4.0, 68)
        """
        options, broken = Options(tol, effort=effort, progress=progress), broken_at(self, at)
        if len(names := own_signals(broken)[0]) > 1:
            raise ValueError(f"these margins are at one signal, not at {names}; disk_margin() takes several at once")
        cut = broken_at(self, at, cut=True)
        up, down = (answer(kind(cut, options)) for kind in (GainUp, GainDown))
        if self.time.discrete and not without_response(broken, "It"):
            delay = _crossover(broken, options, as_delay=True)
        else:
            delay = DelayMargin(cut, options, typical_delay(broken))
        return StabilityMargins(names[0], up, down, answer(_crossover(broken, options)), answer(delay))

    def robust_performance(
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
    ) -> Result[Loop, Witness]:
        """Prove the least β for which the blocks grown by 1 / β leave every member stable, with a gain of at most β.

        Parameters
        ----------
        inputs, outputs, tol, solver, basis, engine, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Result
            For linear time-invariant blocks this is the peak of μ with a performance block. Below 1, the set as it
            stands has a gain below 1.

        Raises
        ------
        ValueError
            If the loop has no performance channel.

        References
        ----------
        A. Packard and J. Doyle, "The complex structured singular value", Automatica, 1993.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")]))
        >>> round(loop.robust_performance().bound, 2)  # 1 / (5 - 3 / β) = β
        0.8
        """
        options = Options(tol, solver, basis, engine, effort, progress)
        return answer(robust_performance(self.between(inputs, outputs), options))

    def gain_curve(
        self,
        omega: ArrayLike | None = None,
        *,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Curve:
        """Bound the worst gain from d to e at each frequency, for linear time-invariant blocks.

        Parameters
        ----------
        omega : array_like, optional
            In radians per time unit. By default they resolve the loop's poles, and hold the peak that `gain` finds.
        inputs, outputs, tol, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Curve
            Of the largest singular value. It says so if the members are not all proven stable.

        Raises
        ------
        ValueError
            If a block is nonlinear or varies with time, or the loop has no performance channel.

        References
        ----------
        A. Packard and J. Doyle, "The complex structured singular value", Automatica, 1993.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> print(iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(3, 8, name="a")])).gain_curve([0, 4]).bound.round(2))
        [0.33 0.2 ]
        """
        loop, options = self.between(inputs, outputs), Options(tol, effort=effort, progress=progress)
        GainCurve.check(loop, options)
        given = None if omega is None else _frequencies(loop, omega)
        whole = answer(with_dead_times(loop, lambda loop: (Gain if given is None else Stability)(loop, options)))
        note = "" if whole else f"These are responses of a loop that is not proven stable. {whole.reason}"
        omega = chosen_frequencies(loop, whole.witness and whole.witness.frequency) if given is None else given
        return Curve(answer(GainCurve(loop, options, omega, note)))

    def mu(
        self,
        omega: ArrayLike | None = None,
        *,
        inputs: Signals = None,
        outputs: Signals = None,
        tol: float = TOLERANCE,
        effort: float = 1.0,
        progress: bool = False,
    ) -> Curve:
        """Bound the structured singular value μ at each frequency, for linear time-invariant blocks.

        1 / μ is the least factor by which the blocks must grow, as in `margin`, for a member to have a pole at that
        frequency. The channel d -> e plays no part.

        Parameters
        ----------
        omega : array_like, optional
            In radians per time unit. By default they resolve the loop's poles, and hold the peak that `margin` finds.
            With real parameters that peak can be too narrow for any other grid.
        inputs, outputs, tol, effort, progress
            As for every question; see the notes of `Feedback`.

        Returns
        -------
        Curve
            It says so if the nominal loop is unstable. Only `margin` proves anything between the frequencies.

        Raises
        ------
        ValueError
            If there is no block, or one is nonlinear or varies with time.

        References
        ----------
        M. K. H. Fan, A. L. Tits and J. C. Doyle, "Robustness in the presence of mixed parametric uncertainty and
        unmodeled dynamics", IEEE Transactions on Automatic Control, 1991.

        Examples
        --------
        >>> import control as ct, iqc_control as iqc
        >>> print(iqc.Feedback(ct.tf(3, [1, 3]), iqc.Dynamics(0.5)).mu([0, 4]).bound.round(2))
        [0.5 0.3]
        """
        options = Options(tol, effort=effort, progress=progress)
        loop = self.between(inputs, outputs)
        Mu.check(loop, options)
        if omega is None:
            whole = answer(with_dead_times(loop, lambda asked: Margin(asked, options)))
            note = "" if whole else f"No margin is proven, whatever mu is. {whole.reason}"
            peak = None if whole.witness is None else peak_of_mu(loop, whole.witness, whole.attained)
            omega = chosen_frequencies(loop, None if peak is None else float(loop.time.omega(peak.nu[0])))
            return Curve(answer(Mu(loop, options, omega, note, peak)))
        stable = any(block.shortest for block in loop.blocks) or _nominally_stable(loop)
        note = "" if stable else "The nominal loop is not stable, so a small mu shows no robustness."
        return Curve(answer(Mu(loop, options, _frequencies(loop, omega), note)))


def asked_again(claim: Claim, loop: Loop, options: Options) -> Question[Any] | None:
    """The question of one of these claims, about a loop with other sets. `None` for any other claim."""
    if isinstance(claim, AddedBlockClaim):
        return QUESTIONS[claim.question](loop, options, claim.setting, claim.grown)
    if isinstance(proof := getattr(claim, "proof", claim), CrossoverClaim):
        return _crossover(loop, options, proof.as_delay)
    if (band := getattr(claim, "band", (0.0, np.inf))) == (0.0, np.inf):
        return None
    return with_conditions(loop, lambda asked: BandGain(asked, options, claim.time.omega(np.array(band))))


def _crossover(loop: Loop, options: Options, as_delay: bool = False) -> Question[Loop]:
    return with_conditions(loop, lambda asked: Crossover(asked, options, as_delay))


def _nominally_stable(loop: Loop) -> bool:
    try:
        return bool(nominal_stability(loop, loop.time))
    except np.linalg.LinAlgError:
        return False


def _frequencies(loop: Loop, omega: ArrayLike) -> Array:
    given = matrix(omega, "omega", "a list of frequencies")
    if not given.size or min(given.shape) > 1 or given.min() < 0:
        raise ValueError("omega must be a list of one or more frequencies, none of them negative")
    fitting = CURVE_ENTRIES // sum(loop.plant.D.shape) ** 2
    within("frequencies for this loop", given.size, min(max(fitting, FEW_FREQUENCIES), MOST_FREQUENCIES))
    require_below_nyquist(loop, given.max(), "omega")
    return given.ravel().copy()
