"""A bound and an attained value over frequency, as users see them."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import control as ct
import numpy as np

from ..interconnection.loop import Loop
from ..interconnection.signals import own_signals
from ..kernel.theorems.curve import CurveClaim
from ..numerics.drawing import GUIDE, PROVEN, WORST, FrequencyAxes, finished, legend, panels
from ..numerics.statespace import Array
from ..numerics.wording import rounded
from ..quantities import QUANTITIES, OverFrequency
from ..result import Result
from ..worstcase.witness import Witness
from .curve_questions import Witnesses, levels_at

if TYPE_CHECKING:
    from ..numerics.drawing import AxesLike

DECADES = 2  # by which the attained curve may stretch a picture below the proven one


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """What `Feedback.gain_curve` and `Feedback.mu` return: the true curve lies between `attained` and `bound`.

    Parameters
    ----------
    result : Result
        The proof, with the highest values on the frequencies. `Curve(iqc.load(path))` reads a saved curve.

    Attributes
    ----------
    omega : array
        The frequencies, in radians per time unit.
    bound : array
        The proven values. It is infinite where nothing is proven.
    attained : array
        What real members reach. It is 0 where none was found.

    Raises
    ------
    ValueError
        If the result is not that of a curve.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> curve = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(3, 8, name="a")])).gain_curve([0, 4])
    >>> print(curve.bound.round(2), curve.witness_at(1).named)
    [0.33 0.2 ] {'a': 3.0}
    """

    result: Result[Loop, Any]

    def __post_init__(self) -> None:
        _over_frequency(self.result)

    @property
    def _witnesses(self) -> Witnesses:
        """Those that were found or, if a file has lost them, none at the proof's frequencies."""
        if isinstance(self.result.witness, Witnesses):
            return self.result.witness
        claim = None if self.result.certificate is None else self.result.certificate.claim
        omega = claim.time.omega(claim.nu) if isinstance(claim, CurveClaim) else np.zeros(0)
        return Witnesses(omega, np.zeros(len(omega)), (None,) * len(omega))

    @property
    def loop(self) -> Loop:
        return self.result.loop

    @property
    def certified(self) -> bool:
        """Whether a bound is proven at every frequency."""
        return self.result.certified and bool(np.isfinite(self.bound).all())

    @property
    def omega(self) -> Array:
        return self._witnesses.omega.copy()

    @property
    def bound(self) -> Array:
        return levels_at(self.result.certificate if self.result.certified else None, self.loop.time.nu(self.omega))

    @property
    def attained(self) -> Array:
        return self._witnesses.attained.copy()

    @property
    def witness(self) -> Witness | None:
        """The member at the peak of `attained`."""
        return self._witnesses.highest

    def witness_at(self, index: int | np.integer) -> Witness | None:
        """The member that reaches `attained[index]`. For μ it lies in the blocks grown by the reciprocal of that.

        Parameters
        ----------
        index : int

        Returns
        -------
        Witness or None

        Examples
        --------
        >>> import iqc_control as iqc
        >>> iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(3, 8, name="a")])).gain_curve([0, 4]).witness_at(0).named
        {'a': 3.0}
        """
        return self._witnesses.members[index]

    def verify(self, exact: bool = False) -> bool:
        """Run the check again, as `Result.verify` does.

        Parameters
        ----------
        exact : bool, optional

        Returns
        -------
        bool

        Examples
        --------
        >>> import iqc_control as iqc
        >>> iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(3, 8, name="a")])).gain_curve([0, 4]).verify()
        True
        """
        return self.result.verify(exact)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the loop, the proof and the members to one file, as `Result.save` does.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        None

        Examples
        --------
        >>> import tempfile
        >>> import iqc_control as iqc
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(3, 8, name="a")])).mu([0]).save(f"{folder}/mu.json")
        ...     print(iqc.Curve(iqc.load(f"{folder}/mu.json")).bound.round(2))
        [0.45]
        """
        self.result.save(path)

    def plot(
        self,
        *,
        ax: "AxesLike" = None,
        dB: bool | None = None,
        Hz: bool | None = None,
        title: str | None = None,
        label: str | None = None,
        **style: Any,
    ) -> ct.ControlPlot:
        """Draw both curves on logarithmic axes. Lines join the frequencies, and only those are proven.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure's.
        dB, Hz : bool, optional
            As in `control.bode_plot`, whose settings are the defaults.
        title, label : str, optional
            Of the picture, and of this curve among others.
        **style
            Matplotlib's properties of both lines, such as `color`.

        Returns
        -------
        control.ControlPlot
            Its lines are the bound and the attained curve.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> picture = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(3, 8, name="a")])).gain_curve().plot(dB=True)
        """
        units, (axes,) = FrequencyAxes.of(dB, Hz, self.loop.plant.dt), panels(ax, ["the curve"])
        order = np.argsort(self.omega)[np.count_nonzero(self.omega == 0) :]
        x, bound, attained = units.x(self.omega[order]), self.bound[order], self.attained[order]
        proven, end = bound[np.isfinite(bound)], f", {label}" if label else ""
        attained = np.where(attained > proven.min(initial=np.inf) / 10**DECADES, attained, 0)
        alone = ~(np.r_[attained[1:], 0] + np.r_[0, attained[:-1]] > 0)  # a line cannot show these
        peak = f"proven, peak {rounded(self.bound.max(), True)}{end}"
        solid: dict[str, Any] = PROVEN | {"label": peak}
        lines = axes.plot(x, units.y(bound), **solid | style)
        marks: dict[str, Any] = {
            "linestyle": "--",
            "marker": "o",
            "markersize": 3,
            "markevery": list(alone),
            "label": f"attained{end}",
        }
        lines += axes.plot(x, units.y(attained), **WORST | marks | style)
        quantity = _over_frequency(self.result)
        if quantity.critical is not None:
            axes.axhline(float(units.y(quantity.critical)), **GUIDE)
        d, e = map(", ".join, own_signals(self.loop))
        units.describe(axes, quantity.axis, title or quantity.title.format(d=d, e=e))
        return finished([axes], [lines], legend(axes))

    def __bool__(self) -> bool:
        return self.certified

    def __repr__(self) -> str:
        return repr(replace(self.result, witness=self.witness))

    def _repr_html_(self) -> str:
        return replace(self.result, witness=self.witness)._repr_html_()


def _over_frequency(result: object) -> OverFrequency:
    if isinstance(result, Result) and isinstance(quantity := QUANTITIES.get(result.question), OverFrequency):
        return quantity
    raise ValueError("a Curve needs the result of gain_curve() or mu()")
