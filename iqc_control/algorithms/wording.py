"""What a claim about a written method says, in the user's names."""

from typing import TYPE_CHECKING

import numpy as np

from ..kernel.check import Claim
from ..kernel.theorems.gradient_rate import MethodTapsClaim
from ..kernel.theorems.methods import HorizonClaim, MethodRateClaim, NoiseClaim, SublinearClaim
from ..result import Rows

if TYPE_CHECKING:
    from .tracing import Traced

DIGITS = 6  # of a printed coefficient
BOUND_DIGITS = 7  # of a bound in a sentence, so that 1 - rho shows
WORDS = {
    "distance": "|x_N - x*|^2",
    "value": "f(x_N) - f*",
    "gradient": "|the sum of the oracles' outputs at x_N|^2",
    "residual": "|x_N - x_(N-1)|^2",
}


def stated(method: "Traced", claim: Claim) -> Rows:
    """The lines of a result that say what its bound measures, and from which starts."""
    if isinstance(claim, MethodRateClaim | MethodTapsClaim):
        measure = "the states' errors decay as rho^k" if claim.measure == "distance" else "f - f* decays as rho^(2k)"
    elif isinstance(claim, HorizonClaim):
        measure = f"{WORDS.get(claim.measure)} at N = {claim.steps}, per |x0 - x*|^2"
    elif isinstance(claim, NoiseClaim):
        measure = "the steady root-mean-square of x - x*, per that of the noise on each gradient"
    else:
        measure = "the sum of f(x_k) - f* over k >= 1, per |x0 - x*|^2"
    return ("measure", measure), *_notes(method, isinstance(claim, HorizonClaim | SublinearClaim))


def _notes(method: "Traced", from_start: bool) -> Rows:
    """What a claim assumes of the start, and what was done to the coefficients."""
    rows = [("coefficients", "moved by their rounding, so that the method rests at x*")] * method.adjusted
    if from_start:
        shifts = zip(method.states, method.shift[:, 0], strict=True)
        return *rows, ("start", ", ".join(f"{name} = {linear([size], ['x0'])}" for name, size in shifts))
    kept = (f"{linear(row, method.states)} = 0" for row in method.conserved)
    return (
        (*rows, ("start", f"any with {', '.join(kept)}, which no step changes")) if len(method.conserved) else (*rows,)
    )


def linear(coefficients: object, names: list[str] | tuple[str, ...], digits: int = DIGITS) -> str:
    """A linear combination as text."""
    pairs = zip(np.asarray(coefficients, float).tolist(), names, strict=True)
    terms = (f"{'-' if c < 0 else '+'} {f'{abs(c):.{digits}g} ' * (abs(c) != 1)}{name}" for c, name in pairs if c)
    return " ".join(terms).removeprefix("+ ") or "0"
