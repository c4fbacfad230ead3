"""A proof's Lyapunov function, in a written method's own variables."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..kernel.arrays import exact
from ..kernel.check import Certificate
from ..kernel.rational import left_inverse
from ..kernel.theorems.methods import MethodBoundClaim, MethodRateClaim, NoiseClaim, SublinearClaim
from ..kernel.theorems.primal_dual import PrimalDualClaim
from ..numerics.statespace import Array
from ..numerics.wording import rounded
from ..search.answer import answer
from ..search.options import RATE_TOLERANCE, Options
from .questions import WrittenRate
from .rates import BOUND_DIGITS
from .tracing import Traced
from .wording import linear

DIGITS = 9  # of a coefficient: a proof near the best rate has little slack
TILTED = "The value f(y) of each term stands for f(y) - f(x*) - <f'(x*), y - x*>."


@dataclass(frozen=True, eq=False, repr=False)
class Lyapunov:
    """V[k] = the sum of P[i, j] <z[i], z[j]>, plus the `values`' coefficients times the functions' values.

    Attributes
    ----------
    variables : tuple of str
        The names of z. Each is measured from what it is at the solution.
    P : ndarray
    values : dict
        The coefficient of each value, by its name. For a term f of a sum, the value at y is
        f(y) - f(x*) - <f'(x*), y - x*>.
    points : dict
        The points of the oracles' calls by their names, as coefficients of z.
    statement : str
        What the proof shows of V.
    bound : float
        The rate or the bound in that statement. For a momentum method's rate it may be a little weaker than the
        result's, whose proof ties samples that lie hundreds of steps apart.
    """

    variables: tuple[str, ...]
    P: Array
    values: dict[str, float]
    points: dict[str, Array]
    statement: str
    bound: float

    def __repr__(self) -> str:
        valued = linear([1, *self.values.values()], ["z'Pz", *self.values], DIGITS)
        lines = [f"V[k] = {valued}", f"z = ({', '.join(self.variables)}), each less its value at the solution"]
        lines += [
            f"{'P =' if i == 0 else '':3} {' '.join(f'{x:16.{DIGITS}g}' for x in row)}" for i, row in enumerate(self.P)
        ]
        lines += [f"{name} = {linear(row, self.variables)}" for name, row in self.points.items()]
        return "\n".join([*lines, self.statement])


def lyapunov(method: Traced, certificate: Certificate) -> Lyapunov:
    """The proof's own function. A proof over frequency, or about a loop, has none, so the best one is then sought."""
    claim = certificate.claim
    if isinstance(claim, MethodRateClaim | MethodBoundClaim):
        return _written_out(method, certificate)
    options, measure = Options(RATE_TOLERANCE), getattr(claim, "measure", "distance")
    if (found := answer(WrittenRate(method, options, measure, storage=True)).certificate) is None:
        raise ValueError("no Lyapunov function of a few steps was found: the proof needs a longer memory")
    return _written_out(method, found)


def _written_out(method: Traced, certificate: Certificate) -> Lyapunov:
    claim = certificate.claim
    if not isinstance(claim, MethodRateClaim | SublinearClaim | PrimalDualClaim | NoiseClaim):
        raise ValueError("a bound after N steps has no Lyapunov function: ask for rate(), sublinear() or noise()")
    steps = claim.window
    run, size, history = steps.run, steps.size, steps.history
    weights = {weight.name: exact(certificate.values[weight.slice]) for weight in certificate.weights}
    P = np.zeros((size, size), object)
    if isinstance(claim, PrimalDualClaim):
        basis, places = claim.subspace
        P += (basis @ weights["subspace"])[places]
    else:
        P[steps.first :, steps.first :] = exact(certificate.P)
    if "position" in weights:
        position = method.centre @ run.states[history][:, :size]
        P += weights["position"][0] * position.T @ position

    def point(k: int, call: int) -> str:
        return f"y{call + 1 if len(steps.step.callees) > 1 else ''}[k-{history - k}]"

    values, star = {}, "f*" if len(method.oracles) == 1 else ""
    for key, weight in zip(steps.valued, weights["values"], strict=True):
        sample = run.calls[key]
        name, weight = method.callees[sample.oracle], weight / method.units[sample.oracle]
        values[f"({name}({point(*key)}) - {name}*)" if star else f"{name}({point(*key)})"] = weight
        P -= weight * Fraction(method.oracles[sample.oracle].modulus) / 2 * np.outer(*[sample.point[:size]] * 2)
    names, rows = [f"{name}[k-{history}]" for name in method.states], [run.states[0]]
    for k, call, is_noise in steps.keys:
        sample = run.calls[k, call]
        output = method.callees[sample.oracle] + "'" * method.oracles[sample.oracle].has_values
        names.append(f"{'noise on ' * is_noise}{output}({point(k, call)})")
        rows.append(run.inputs[k, call, True] * method.units[sample.oracle] if is_noise else sample.output)
    change = left_inverse(np.vstack(rows)[:, :size])
    P = change.T @ P @ change
    scale = weights["unit"][0] if "unit" in weights else abs(P).max()
    points = {point(*key[:2]): (run.calls[key[:2]].point[:size] @ change).astype(float) for key in steps.keys}
    note = f"\n{TILTED}" * bool(values and not star)
    coefficients = {name: float(weight / scale) for name, weight in values.items()}
    statement = _statement(method, claim) + note
    return Lyapunov(tuple(names), (P / scale).astype(float), coefficients, points, statement, claim.bound or 1.0)


def _statement(method: Traced, claim: MethodRateClaim | SublinearClaim | PrimalDualClaim | NoiseClaim) -> str:
    x, bound, steps = method.states[0], rounded(claim.bound or 1.0, True, BOUND_DIGITS), claim.history
    value = " + ".join(method.callees).join("()") if len(method.callees) > 1 else method.callees[0]
    if isinstance(claim, MethodRateClaim):
        above = f"V[k] >= {value}({x}[k]) - {value}*" if claim.measure == "value" else "V[k] >= c |z|^2 for some c > 0"
        return f"For k >= {steps}: V[k+1] <= {bound}^2 V[k], and {above}."
    if isinstance(claim, PrimalDualClaim) and claim.measure == "gap":
        return (
            f"For k >= {steps}: 0 <= V[k+1] <= V[k] - the sum of the functions' values at their last calls in step k."
        )
    if isinstance(claim, SublinearClaim | PrimalDualClaim):
        return f"For k >= {steps}: 0 <= V[k+1] <= V[k] - ({value}({x}[k+1]) - {value}*)."
    return f"For k >= {steps}: V[k] >= 0, and E V[k+1] <= E V[k] - E|{x}[k] - x*|^2 + {bound}^2 E|noise|^2."
