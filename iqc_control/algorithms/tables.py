"""Methods that store one gradient per term: their data, and the recursion of their means."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from ..blocks.base import count, number
from ..numerics.limits import within
from ..numerics.statespace import Array
from .inputs import curvatures, distribution, exact, one_of, positive, store
from .updates import Update, named_update

MOST_TERMS = 1e12  # beyond this, double precision cannot tell rho² = 1 - c/n from its neighbours to 1e-4 of c
MOST_CLASSES = 16


@dataclass(frozen=True)
class Terms:
    """A class of `count` terms f_i with curvatures in [m, L], each drawn with the given `probability`."""

    count: int
    probability: float
    m: float
    L: float

    def __post_init__(self) -> None:
        m, L = number(self.m, "m of a class"), number(self.L, "L of a class")
        if m > L:
            raise ValueError(f"m of a class must not exceed its L, but m = {m} and L = {L}")
        probability = positive(self.probability, "probability of a class")
        store(self, count=count(self.count, "count of a class"), probability=probability, m=m, L=L)


@dataclass(frozen=True, eq=False)
class Table:
    """A method that stores one gradient y_i per term. Drawing i feeds mean(y) + kappa (w_i - y_i) to the update.

    kappa is 1/n for "sag", 1 for "saga" and 1/(n probability) for "weighted saga". The terms' mean is in F(m, L).
    """

    kind: str
    m: float
    L: float
    classes: tuple[Terms, ...]
    step: float
    momentum: float = 0.0
    momentum_form: str | None = None

    def __post_init__(self) -> None:
        one_of(self.kind, "kind", ("sag", "saga", "weighted saga"))
        m, L = curvatures(self.m, self.L)
        store(self, m=m, L=L, step=positive(self.step, "step"), momentum=number(self.momentum, "momentum"))
        within("classes", len(self.classes), MOST_CLASSES)
        within("terms", count(self.n, "n"), MOST_TERMS)
        _ = self.update, self.chances
        lo, hi = (float(mean_curvature(self.classes, side)) for side in "mL")
        slack = 1e-14 * max(max(-terms.m, terms.L) for terms in self.classes)
        if lo > L + slack or hi < m - slack:
            raise ValueError(f"terms with curvatures from {lo:g} to {hi:g} cannot have a mean in F({m:g}, {L:g})")

    def __str__(self) -> str:
        shown = f"n={self.n}, m={self.m:g}, L={self.L:g}, step={self.step:g}"
        shown += f", {self.momentum_form} momentum={self.momentum:g}" * bool(self.momentum)
        terms = (f"{t.count} in [{t.m:g}, {t.L:g}] with probability {t.probability:g}" for t in self.classes)
        return f"{self.kind.upper()}({shown}, terms: {'; '.join(terms)})"

    @property
    def n(self) -> int:
        return sum(terms.count for terms in self.classes)

    @cached_property
    def update(self) -> Update:
        return named_update(self.step, self.momentum, self.momentum_form)

    @cached_property
    def chances(self) -> Array:
        """For each class, the probability that one of its terms is drawn."""
        weights = [terms.count * Fraction(terms.probability) for terms in self.classes]
        return distribution(weights, "the probabilities of all terms")

    @property
    def shares(self) -> Array:
        return exact([terms.count for terms in self.classes]) / self.n

    @property
    def kappas(self) -> Array:
        if self.kind == "weighted saga":
            return self.shares / self.chances
        return np.full(len(self.classes), Fraction(1, self.n if self.kind == "sag" else 1))

    @cached_property
    def _means(self) -> dict[tuple[str, ...], "Means"]:
        return {}

    def means(self, multipliers: tuple[str, ...]) -> "Means":
        if multipliers not in self._means:
            self._means[multipliers] = Means(self, multipliers)
        return self._means[multipliers]


class Means:
    """The recursion of the classes' means, in fractions, with gradients in units of L.

    The states are the stored gradients, the update's states and the filters' states; the inputs are the current
    gradients. Signals are rows over both.

    Attributes
    ----------
    motion : the expected next state.
    changes, columns : a draw from class a adds `columns[:, a]` times `changes[a]` to what the state would be without.
    covariance : that of the indicators of the class that is drawn.
    on_mean, on_each : the signals that `monotone` takes, for g and for each class.
    """

    def __init__(self, table: Table, multipliers: tuple[str, ...]):
        k, unit, shares = len(table.classes), Fraction(table.L), table.shares[None]
        lo, hi = (exact([[getattr(terms, side)] for terms in table.classes]) / unit for side in "mL")
        A, B, C = exact(table.update.A), exact(table.update.B) * unit, exact(table.update.C)
        on_each, on_mean = "component_off_by_one" in multipliers, "off_by_one" in multipliers
        # The filter on g would repeat the mean of those on the terms, so it keeps only what they lack: the last v.
        lack = 1 - (shares @ hi).item()
        sizes = [k, len(A), k * on_each, int(on_mean and (lack != 0 or not on_each)), k]
        y, x, z, last, w = np.split(np.eye(sum(sizes), dtype=object), np.cumsum(sizes)[:-1])
        v, mean = C @ x, shares @ w
        previous = shares @ z + lack * last.sum(axis=0) if on_each else last
        self.on_mean = mean - Fraction(table.m) / unit * v, v - mean, previous if on_mean else None
        p, q = w - lo @ v, hi @ v - w
        self.on_each = [(p[[a]], q[[a]], z[[a]] if on_each else None) for a in range(k)]
        self.order, self.changes, chances = sum(sizes) - k, w - y, table.chances
        counts = exact([terms.count for terms in table.classes])
        self.columns = np.vstack([np.diag(1 / counts), B * table.kappas, np.zeros((len(z) + len(last), k), int)])
        self.covariance = np.diag(chances) - np.outer(chances, chances)
        stored = y + (chances / counts)[:, None] * self.changes
        direction = shares @ y + (chances * table.kappas) @ self.changes
        filtered = v if on_each else v - mean
        self.motion = np.vstack([stored, A @ x + B @ direction, q[: len(z)], filtered[: len(last)]])


def mean_curvature(classes: tuple[Terms, ...], side: str) -> Fraction:
    """The mean over all terms of the bound "m" or "L"."""
    total = sum(terms.count * Fraction(getattr(terms, side)) for terms in classes)
    return total / Fraction(sum(terms.count for terms in classes))


def given_classes(n: Any, L: Any, component_m: Any, component_L: Any, classes: Any = None) -> tuple[Terms, ...]:
    """The classes that a user's arguments describe."""
    n = count(n, "n")
    if classes is None:
        lo = number(component_m, "component_m")
        hi = positive(L, "L") if component_L is None else number(component_L, "component_L")
        if lo > hi:
            raise ValueError(f"component_m = {lo} exceeds the terms' largest curvature, {hi}")
        return (Terms(n, 1 / n, lo, hi),)
    if component_m or component_L is not None:
        raise ValueError("classes hold their own curvatures: leave out component_m and component_L")
    listed = tuple(map(_terms, classes))
    if (total := sum(terms.count for terms in listed)) != n:
        raise ValueError(f"the classes hold {total} terms, but n = {n}")
    return listed


def _terms(given: Any) -> Terms:
    try:
        return given if isinstance(given, Terms) else Terms(**given) if isinstance(given, Mapping) else Terms(*given)
    except TypeError:
        raise TypeError(f"each class must be the four numbers (count, probability, m, L), not {given!r}") from None
