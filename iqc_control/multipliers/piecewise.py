"""The multiplier of one block in a cover by cells, which is no rational function."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..kernel.lemmas.pointwise import Band, Part
from ..numerics.floats import ROUNDED_DOWN
from ..numerics.statespace import Array
from ..numerics.validation import matrix, number
from .plot import labelled_response, plot_multiplier

ON_BOUNDARY = (1e-9, 1e-12)  # the relative and the absolute distance of a point from it that is rounding
BEYOND_EDGES, POINTS = 10, 400  # the factor by which a plot reaches past the first and the last band, and its points

if TYPE_CHECKING:
    from ..numerics.drawing import AxesLike


class Piece(NamedTuple):
    """Π = L* W L on a band, for a part of the block. The `rows` L and the `weights` W are given at the band's ends."""

    band: Band
    part: Part
    rows: Array
    weights: Array


class PiecewiseMultiplier:
    """What a cover by cells proves of one block: (v, w)* Π (v, w) >= 0, at each frequency by itself.

    Π jumps from one band of frequency to the next. Where the cover also cuts the blocks' ranges, this is the Π of the
    cell that holds the nominal loop, and it is valid for the members in `part(omega)`.

    Attributes
    ----------
    nv, nw : int
        The sizes of the block's input and output.
    edges : ndarray
        The frequencies at which the bands meet, in radians per time unit.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(0.3, 0.6, name="c"), 1]))
    >>> Pi = loop.analyze(engine="cells").certificate.multipliers[0]
    >>> v_w = np.array([1, 0.4])
    >>> bool((v_w @ Pi(2j) @ v_w).real > 0)
    True
    """

    def __init__(self, pieces: Sequence[Piece], nv: int):
        self._pieces, self._time = sorted(pieces, key=lambda piece: piece.band.low), pieces[0].band.time
        self.nv, self.nw = nv, pieces[0].rows.shape[-1] - nv
        self.edges = self._time.omega(np.array([piece.band.low for piece in self._pieces[1:]]))

    def __call__(self, z: ArrayLike) -> Array:
        """Evaluate Π on the imaginary axis or the unit circle. With a rate, that is the boundary of the rate.

        Parameters
        ----------
        z : complex or list of complex
            Values of z or s.

        Returns
        -------
        ndarray
            A matrix for one point. For a list it is indexed (row, column, point), as in python-control.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.Feedback(ct.tf(-1, [1, 1]), iqc.Parameter(0, 2))
        >>> Pi = loop.analyze(engine="cells").certificate.multipliers[0]
        >>> Pi([1j, 2j, 3j]).shape
        (2, 2, 3)
        """
        time, points = self._time, np.atleast_1d(np.asarray(z, complex))
        omega = np.angle(points) / time.dt if time.discrete else points.imag
        if points.ndim != 1 or not np.allclose(time.point(np.sign(omega) * time.nu(abs(omega))), points, *ON_BOUNDARY):
            raise ValueError("a cover's multiplier has values only on the boundary of stability, or of the proven rate")
        values = np.stack([self._at(one) for one in omega], axis=-1)
        return values if np.ndim(z) else values[..., 0]

    def part(self, omega: float) -> Part:
        """The members for which Π holds at a frequency.

        Parameters
        ----------
        omega : float
            In radians per time unit.

        Returns
        -------
        object
            For a parameter, its `lo` and `hi` as offsets from the block's centre. For a delay, its `shortest` and
            `longest`.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.Feedback(ct.tf(-1, [1, 1]), iqc.Parameter(0, 2))
        >>> Pi = loop.analyze(engine="cells").certificate.multipliers[0]
        >>> Pi.part(2.0)
        Segment(lo=-1.0, hi=1.0, size=1)
        """
        return self._piece(abs(number(omega, "omega"))).part

    def frequency_response(self, omega: ArrayLike | None = None) -> ct.FrequencyResponseData:
        """Evaluate Π over frequency.

        Parameters
        ----------
        omega : array_like, optional
            Frequencies in radians per time unit; they are sorted. By default, a range that shows every band.

        Returns
        -------
        control.FrequencyResponseData

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.Feedback(ct.tf(-1, [1, 1]), iqc.Parameter(0, 2))
        >>> Pi = loop.analyze(engine="cells").certificate.multipliers[0]
        >>> magnitude, phase, omega = Pi.frequency_response([0.1, 1])
        """
        if omega is None:
            edges = self._time.nu(self.edges) if len(self.edges) else np.ones(1)
            spread = np.geomspace(edges[0] / BEYOND_EDGES, edges[-1] * BEYOND_EDGES, POINTS)
            nu = np.r_[spread, edges, edges * ROUNDED_DOWN]
            omega = self._time.omega(nu)
        omega = np.sort(matrix(omega, "omega").ravel())
        return labelled_response(np.stack([self._at(one) for one in omega], axis=-1), omega, self.nv, self._time.dt)

    def plot(self, ax: "AxesLike" = None, omega: ArrayLike | None = None) -> ct.ControlPlot:
        """Draw the entries and the eigenvalues of Π over frequency.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            Two axes, or one for both. By default a new figure has two.
        omega : array_like, optional
            Frequencies, as in `frequency_response`.

        Returns
        -------
        control.ControlPlot

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.Feedback(ct.tf(-1, [1, 1]), iqc.Parameter(0, 2))
        >>> Pi = loop.analyze(engine="cells").certificate.multipliers[0]
        >>> Pi.plot().axes.size
        2
        """
        return plot_multiplier(self.frequency_response(omega), ax)

    def _piece(self, omega: float) -> Piece:
        return self._pieces[int(np.searchsorted(self.edges, omega, "right"))]

    def _at(self, omega: float) -> Array:
        band, _, rows, weights = self._piece(abs(omega))
        t = band.share(self._time.nu(abs(omega)))
        L, W = ((1 - t) * ends[0] + t * ends[1] for ends in (rows, weights))
        Pi = L.conj().T @ W @ L
        return Pi if omega >= 0 else Pi.conj()

    def __repr__(self) -> str:
        return f"PiecewiseMultiplier(nv={self.nv}, nw={self.nw}, {len(self._pieces)} bands)"
