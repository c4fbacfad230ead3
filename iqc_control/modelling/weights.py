"""A stable, minimum-phase weight whose magnitude lies closely above given values."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import least_squares, minimize

from ..numerics.statespace import Array

REACH = 30.0
"""The factor by which a corner frequency may lie outside the frequencies that are fitted."""
STARTS = 5
"""At how many frequencies a further pole and zero are tried."""
ROUGH = 120
"""About how many points the search for a start uses."""
DAMPINGS = (1e-6, 0.3)  # the range of the least damping ratio that a grid's spacing allows
PEAK = 0.05  # by how much a logarithm must pass its neighbours for the rough fit to keep its point
NEW_DAMPINGS = (0.05, 0.5)  # of a pair that is added where the last fit was worst
BELOW = 10  # the further weight, in the rough fit, of a point at which the weight is too small
ROUGH_STEPS, STEPS, SETTLED = 25, 60, 1e-7  # of the rough fit and of the last, and the change that ends that


def fitted(nu: Array, needed: Array, order: int) -> tuple[Array, Array, float]:
    """The zeros, poles and gain of a weight W with |W(j nu)| >= `needed`, at rising, positive and finite `nu`.

    It minimizes the mean square of log(|W| / needed) over log(nu). The unknowns are the logarithms of the gain and of
    each section's frequency and damping, so every candidate is stable and minimum phase. Each order starts from the
    fits of the two orders below it.
    """
    centre = np.sqrt(nu[0] * nu[-1])
    fit = _Fit(nu / centre, np.log(needed))
    found = [np.array([fit.target.max()])]
    for _ in range(order):
        rough = sorted(map(fit.rough, fit.starts(found)), key=fit.cost)
        found.append(min((*rough[:1], *map(fit.covering, rough[:2])), key=fit.cost))
    best = fit.lifted(found[-1])
    zeros, poles = (centre * _roots(part) for part in np.split(best[1:], 2))
    return zeros, poles, float(np.exp(best[0]))


class _Fit:
    """The unknowns are the gain, the numerator, and the denominator: pairs (frequency, damping), then a real root."""

    def __init__(self, nu: Array, target: Array):
        self.nu, self.target = nu, target
        widths = np.gradient(np.log(nu)) if len(nu) > 1 else np.ones(1)
        self.shares = widths / widths.sum()
        self.least_damping = np.clip(widths.min(), *DAMPINGS)  # a sharper dip could hide between two points
        peaks = np.flatnonzero((target > np.roll(target, 1) + PEAK) & (target > np.roll(target, -1) + PEAK))
        self.few = np.union1d(np.arange(0, len(nu), -(-len(nu) // ROUGH)), peaks[:ROUGH])

    def excess(self, x: Array, at: Array | slice = slice(None)) -> tuple[Array, Array]:
        """log(|W| / needed), and its derivatives."""
        (top, up), (bottom, down) = (_magnitude(part, self.nu[at]) for part in np.split(x[1:], 2))
        return x[0] + top - bottom - self.target[at], np.column_stack([np.ones(len(top)), up, -down])

    def lifted(self, x: Array) -> Array:
        return np.r_[x[0] - self.excess(x)[0].min(), x[1:]]

    def cost(self, x: Array) -> float:
        excess = self.excess(x)[0]
        return float(self.shares @ (excess - excess.min()) ** 2)

    def bounds(self, x: Array) -> Array:
        order, band = len(x) // 2, np.log([self.nu[0] / REACH, self.nu[-1] * REACH])
        part = [band, [np.log(self.least_damping), np.ptp(band) / 2]] * (order // 2) + [band] * (order % 2)
        return np.array([[-np.inf, np.inf], *part, *part]).T

    def starts(self, found: list[Array]) -> Iterator[Array]:
        """Lower fits with a pole and a zero that cancel, or with a complex pair of each where they are worst."""
        spread = np.geomspace(self.nu[0], self.nu[-1], STARTS + 2)[1:-1]
        extensions = [(found[-1], np.array([-nu])) for nu in spread]
        if len(found) > 1:
            excess = self.excess(found[-2])[0]
            for nu in self.nu[[excess.argmin(), excess.argmax()]]:
                extensions += [(found[-2], _roots(np.log([nu, damping]))) for damping in NEW_DAMPINGS]
        for x, added in extensions:
            start = np.concatenate([x[:1], *(_sections(np.r_[_roots(part), added]) for part in np.split(x[1:], 2))])
            yield np.clip(start, *self.bounds(start))

    def rough(self, x: Array) -> Array:
        """Least squares in which falling short counts ten times."""

        def weighted(x: Array) -> tuple[Array, Array]:
            excess, slopes = self.excess(x, self.few)
            weights = np.sqrt(self.shares[self.few]) + BELOW * (excess < 0) / np.sqrt(len(self.nu))
            return weights * excess, weights[:, None] * slopes

        residual, jacobian = (lambda x: weighted(x)[0]), (lambda x: weighted(x)[1])
        return least_squares(residual, x, jacobian, self.bounds(x), max_nfev=ROUGH_STEPS).x

    def covering(self, x: Array) -> Array:
        """The nearest optimum at which the weight falls short nowhere."""

        def objective(x: Array) -> tuple[float, Array]:
            excess, slopes = self.excess(x)
            return self.shares @ excess**2, 2 * (self.shares * excess) @ slopes

        above = {"type": "ineq", "fun": lambda x: self.excess(x)[0], "jac": lambda x: self.excess(x)[1]}
        options = {"maxiter": STEPS, "ftol": SETTLED}
        return minimize(
            objective, self.lifted(x), jac=True, bounds=self.bounds(x).T, constraints=above, options=options
        ).x


def _magnitude(sections: Array, nu: Array) -> tuple[Array, Array]:
    """log |p(j nu)| for a monic polynomial, and its derivatives."""
    value, slopes, squares, x = np.zeros(len(nu)), np.empty((len(nu), len(sections))), np.exp(2 * sections), nu**2
    for k in range(0, len(sections) - 1, 2):
        real, damped = squares[k] - x, 4 * squares[k] * squares[k + 1] * x
        size = real**2 + damped
        value += np.log(size) / 2
        slopes[:, k], slopes[:, k + 1] = (2 * real * squares[k] + damped) / size, damped / size
    if len(sections) % 2:
        value += np.log(squares[-1] + x) / 2
        slopes[:, -1] = squares[-1] / (squares[-1] + x)
    return value, slopes


def _roots(sections: Array) -> Array:
    values = np.exp(sections)
    pairs = [np.roots([1, 2 * damping * nu, nu**2]) for nu, damping in zip(values[::2], values[1::2], strict=False)]
    return np.concatenate([*pairs, -values[len(values) // 2 * 2 :]])


def _sections(roots: Array) -> Array:
    real, upper = np.sort(-roots[roots.imag == 0].real), roots[roots.imag > 0]
    pairs = [(abs(root), -root.real / abs(root)) for root in upper]
    pairs += [(np.sqrt(a * b), (a + b) / (2 * np.sqrt(a * b))) for a, b in zip(real[::2], real[1::2], strict=False)]
    return np.log(np.r_[np.ravel(pairs), real[len(real) // 2 * 2 :]])
