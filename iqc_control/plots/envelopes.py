"""The constant in front of a proven rate (thesis Definition 7)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..analysis.envelope import EnvelopeQuestion, NoEnvelope
from ..kernel.check import Certificate
from ..kernel.theorems.partition import tightest
from ..kernel.timebase import Time
from ..numerics.statespace import Array
from ..numerics.validation import number
from ..quantities import STABILITY
from ..result import Result
from ..search.answer import answer
from ..search.basis_selection import BasisSelection
from .common import RATES, proven

QUESTIONS = (*RATES, STABILITY.name)


@dataclass(frozen=True, eq=False)
class Envelope:
    """‖x_k‖ ≤ constant rho^k ‖x_0‖, or ‖x(t)‖ ≤ constant exp(-decay t) ‖x(0)‖, for every member.

    x holds the states of G, in the user's coordinates. Blocks with memory start at rest. Called with times, in time
    units, it gives the factor of ‖x_0‖.
    """

    certificate: Certificate

    @property
    def constant(self) -> float:
        assert self.certificate.claim.bound is not None
        return self.certificate.claim.bound

    @property
    def rho(self) -> float:
        return self.certificate.rho

    @property
    def decay(self) -> float:
        return self.certificate.decay

    def __call__(self, t: ArrayLike) -> Array:
        return self.constant * np.exp(-exponent(self.certificate.claim.time) * np.asarray(t, float))

    def __repr__(self) -> str:
        rate = f"rho={self.rho}" if self.certificate.claim.time.discrete else f"decay={self.decay}"
        return f"Envelope(constant={self.constant}, {rate})"


def envelope(result: Result, concede: float | None = None) -> Envelope:
    """Prove a constant c with ‖x_k‖ <= c ρ^k ‖x_0‖ for a proven rate, with a certificate of its own.

    The result's own storage may be negative, and then gives none. This finds the least constant that the result's basis
    allows: with hard IQCs it is the square root of the storage's condition number on the plant's states.

    Parameters
    ----------
    result : Result
        A certified result of `rate()` or `analyze()`.
    concede : float, optional
        The share of the rate's exponent to give up, which makes the constant smaller. By default it is the first of 0,
        1% and 10% that gives one, so read the rate from the envelope.

    Returns
    -------
    Envelope
        Its `constant`, its `rho` or `decay`, and its `certificate`.

    Raises
    ------
    ValueError
        If no constant is proven, or the loop has more than 30 states.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> found = envelope(iqc.algorithms.gradient_descent(1, 10).rate())
    >>> round(found.constant, 2), round(found.rho, 3)
    (1.0, 0.818)
    """
    loop, claim = proven(result, "envelope", QUESTIONS)
    if concede is not None and not 0 <= (concede := number(concede, "concede")) <= 1:
        raise ValueError(f"concede must be a number from 0 to 1, not {concede!r}")
    if not loop.plant.A.size:
        raise ValueError("the loop has no states, and so no envelope")
    basis = getattr(tightest(claim), "basis", None) or BasisSelection(loop, claim.time).first(None)
    certificate = answer(EnvelopeQuestion(loop, claim.time, basis, concede, result.certificate)).certificate
    if certificate is None:
        raise NoEnvelope("no constant was proven; try a slower rate, with a larger concede=")
    return Envelope(certificate)


def exponent(time: Time) -> float:
    """The rate, as the α of exp(-α t) in time units."""
    return -float(np.log(time.rho)) / time.dt if time.discrete else time.decay
