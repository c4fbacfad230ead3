"""Methods that store one gradient per term, as a user describes them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from ..kernel.theorems.finite_sum import StoredGradients, TermClass
from ..numerics.limits import within
from ..numerics.validation import count, number, one_of, positive
from .inputs import curvatures, store
from .updates import Update, named_update

MOST_TERMS = 1e12  # beyond this, double precision cannot tell rho² = 1 - c/n from its neighbours to 1e-4 of c
MOST_CLASSES = 16  # the work grows as their fifth power
MEAN_ROUNDING = 1e-14  # the share by which a mean of typed curvatures may miss m or L


@dataclass(frozen=True)
class Terms(TermClass):
    """A class of terms f_i that share their bounds and their probability, for `sag` and `saga`.

    Parameters
    ----------
    count : int
        How many terms it has.
    probability : float
        With which each one of them is drawn.
    m, L : float
        Their curvatures lie in this range.

    Examples
    --------
    >>> from iqc_control.algorithms import saga
    >>> classes = [Terms(90, 0.005, 0, 5), Terms(10, 0.055, 0, 55)]
    >>> bool(saga(100, m=1, L=10, step=0.01, classes=classes, importance_weights=True).analyze())
    True
    """

    tag = "terms/1"

    def __post_init__(self) -> None:
        m, L = number(self.m, "m of a class"), number(self.L, "L of a class")
        if m > L:
            raise ValueError(f"m of a class must not exceed its L, but m = {m} and L = {L}")
        probability = positive(self.probability, "probability of a class")
        store(self, count=count(self.count, "count of a class"), probability=probability, m=m, L=L)


@dataclass(frozen=True, eq=False)
class Table(StoredGradients):
    """A method that stores one gradient y_i per term. Drawing i feeds mean(y) + kappa (w_i - y_i) to the update.

    kappa is 1/n for "sag", 1 for "saga" and 1/(n probability) for "weighted saga". The terms' mean is in F(m, L).
    """

    tag = "table/1"

    classes: tuple[Terms, ...]

    def __post_init__(self) -> None:
        one_of(self.kind, "kind", ("sag", "saga", "weighted saga"))
        m, L = curvatures(self.m, self.L)
        store(self, m=m, L=L, step=positive(self.step, "step"), momentum=number(self.momentum, "momentum"))
        within("classes", len(self.classes), MOST_CLASSES)
        within("terms", count(self.n, "n"), MOST_TERMS)
        _ = self.update, self.chances
        lo, hi = (float(mean_curvature(self.classes, side)) for side in "mL")
        slack = MEAN_ROUNDING * max(max(-terms.m, terms.L) for terms in self.classes)
        if lo > L + slack or hi < m - slack:
            raise ValueError(f"terms with curvatures from {lo:g} to {hi:g} cannot have a mean in F({m:g}, {L:g})")

    def __str__(self) -> str:
        shown = f"n={self.n}, m={self.m:g}, L={self.L:g}, step={self.step:g}"
        shown += f", {self.momentum_form} momentum={self.momentum:g}" * bool(self.momentum)
        terms = (f"{t.count} in [{t.m:g}, {t.L:g}] with probability {t.probability:g}" for t in self.classes)
        return f"{self.kind.upper()}({shown}, terms: {'; '.join(terms)})"

    @cached_property
    def update(self) -> Update:
        return named_update(self.step, self.momentum, self.momentum_form)


def mean_curvature(classes: tuple[Terms, ...], side: str) -> Fraction:
    """The mean over all terms of the bound "m" or "L"."""
    total = sum(terms.count * Fraction(getattr(terms, side)) for terms in classes)
    return total / Fraction(sum(terms.count for terms in classes))


def given_classes(
    n: int, L: float, component_m: float, component_L: float | None, classes: Iterable[object] | None = None
) -> tuple[Terms, ...]:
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
    if not isinstance(classes, Iterable) or isinstance(classes, str | Mapping):
        raise TypeError(f"classes must be a list of (count, probability, m, L), not {classes!r}")
    listed = tuple(map(_terms, classes))
    if (total := sum(terms.count for terms in listed)) != n:
        raise ValueError(f"the classes hold {total} terms, but n = {n}")
    return listed


def _terms(given: Any) -> Terms:
    try:
        return given if isinstance(given, Terms) else Terms(**given) if isinstance(given, Mapping) else Terms(*given)
    except TypeError:
        raise TypeError(f"each class must be the four numbers (count, probability, m, L), not {given!r}") from None
