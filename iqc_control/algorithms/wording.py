"""What a claim about a written method says, in the user's names."""

from typing import TYPE_CHECKING

import numpy as np

from ..kernel.check import Claim
from ..kernel.theorems.gradient_rate import MethodTapsClaim
from ..kernel.theorems.methods import HorizonClaim, MethodRateClaim, NoiseClaim, SublinearClaim
from ..kernel.theorems.primal_dual import PrimalDualClaim
from ..result import Rows

if TYPE_CHECKING:
    from .tracing import Traced

DIGITS = 6  # of a printed coefficient
WORDS = {
    "distance": "|x_N - x*|^2",
    "value": "f(x_N) - f*",
    "gradient": "|the sum of the oracles' outputs at x_N|^2",
    "residual": "|x_N - x_(N-1)|^2",
    "gap": "the primal-dual gap",
}


def stated(method: "Traced", claim: Claim) -> Rows:
    """The lines of a result that say what its bound measures, and from which starts."""
    if isinstance(claim, MethodRateClaim | MethodTapsClaim):
        measure = "the states' errors decay as rho^k" if claim.measure == "distance" else "f - f* decays as rho^(2k)"
    elif isinstance(claim, HorizonClaim):
        measure = f"{WORDS.get(claim.measure)} at N = {claim.steps}, per {_start(method)}"
    elif isinstance(claim, NoiseClaim):
        measure = "the steady root-mean-square of x - x*, per that of the noise on each gradient"
    else:
        summed = "the primal-dual gaps" if getattr(claim, "measure", None) == "gap" else "f(x_k) - f*"
        measure = f"the sum of {summed} over k >= 1, per {_start(method)}"
    return ("measure", measure), *_notes(method, isinstance(claim, HorizonClaim | SublinearClaim | PrimalDualClaim))


def _free(method: "Traced") -> list[str]:
    """The names of the states that start anywhere. A single one is the iterate x."""
    return [method.states[i] for i in method.free] if len(method.free) > 1 else ["x"]


def _start(method: "Traced") -> str:
    return " + ".join(f"|{name}0 - {name}*|^2" for name in _free(method))


def _notes(method: "Traced", from_start: bool) -> Rows:
    """What a claim assumes of the start, and what was done to the coefficients."""
    rows = [("coefficients", "moved by their rounding, so that the method rests at x*")] * method.adjusted
    if from_start:
        starts, guesses = zip(method.states, method.start, strict=True), [f"{name}0" for name in _free(method)]
        return *rows, ("start", ", ".join(f"{name} = {linear(row, guesses)}" for name, row in starts))
    kept = (f"{linear(row, method.states)} = 0" for row in method.conserved)
    return (
        (*rows, ("start", f"any with {', '.join(kept)}, which no step changes")) if len(method.conserved) else (*rows,)
    )


def linear(coefficients: object, names: list[str] | tuple[str, ...], digits: int = DIGITS) -> str:
    """A linear combination as text."""
    pairs = zip(np.asarray(coefficients, float).tolist(), names, strict=True)
    terms = (f"{'-' if c < 0 else '+'} {f'{abs(c):.{digits}g} ' * (abs(c) != 1)}{name}" for c, name in pairs if c)
    return " ".join(terms).removeprefix("+ ") or "0"
