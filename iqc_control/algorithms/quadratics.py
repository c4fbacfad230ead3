"""Exact mean-square behaviour on scalar quadratics, which gives worst cases and caps every search."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from fractions import Fraction

import numpy as np

from ..io.codec import field_values
from ..kernel.theorems.finite_sum import StoredGradients
from ..kernel.theorems.sgd import BOUNDED
from ..numerics.statespace import Array
from .averaged import Sampling
from .rates import Example
from .tables import Table, Terms, mean_curvature

MOST_SPLIT = 8  # classes after each is split in two; the moments cost their sixth power, so more split only one


def moment_change(change: Array) -> Array:
    """The step of the second moments, minus the identity, when the step of the state is the identity plus `change`.

    Rates near 1 keep their digits in this form.
    """
    eye = np.eye(len(change))
    return np.kron(change, eye) + np.kron(eye, change) + np.kron(change, change)


def moment_rate(change: Array) -> float:
    """The rate rho of second moments whose step is the identity plus `change`."""
    return math.sqrt(abs(1 + np.linalg.eigvals(change)).max()) if np.isfinite(change).all() else math.inf


def table_rate(table: StoredGradients) -> float:
    """The mean-square rate when every term of a class is L x² / 2, with the L of that class.

    It follows from the linear recursion of the second moments of the means and the variances within the classes.
    """
    means, k = table.means(()), len(table.classes)
    order, size = means.order, means.order**2
    closing = np.vstack([q[:, :order] for _, q, _ in means.on_each])  # w = L v
    drift = means.motion[:, :order] + means.motion[:, order:] @ closing - np.eye(order, dtype=object)
    changes = (means.changes[:, :order] + closing).astype(float)
    columns, covariance = means.columns.astype(float), means.covariance.astype(float)
    moments = np.zeros((size + k, size + k))
    spread = np.kron(columns, columns) * covariance.ravel() @ np.kron(changes, changes)
    moments[:size, :size] = moment_change(drift.astype(float)) + spread
    for a, (terms, chance) in enumerate(zip(table.classes, table.chances.astype(float), strict=True)):
        each = chance / terms.count
        moments[:size, size + a] = chance * np.kron(columns[:, a], columns[:, a])
        moments[size + a, :size] = each * (1 - 1 / terms.count) * np.kron(changes[a], changes[a])
        moments[size + a, size + a] = -each * (1 + 1 / terms.count) if terms.count > 1 else -1
    return moment_rate(moments)


def _quadratic_classes(table: Table) -> Iterator[tuple[Terms, ...]]:
    """Quadratic terms whose mean has the least or the greatest curvature: equal within a class, or as unequal."""
    lo, hi = (mean_curvature(table.classes, side) for side in "mL")
    for target, rounded in ((max(Fraction(table.m), lo), math.ceil), (min(Fraction(table.L), hi), math.floor)):
        share = (target - lo) / (hi - lo) if hi > lo else Fraction(0)
        even, uneven = [], []
        for terms in table.classes:
            between = float(Fraction(terms.m) + share * (Fraction(terms.L) - Fraction(terms.m)))
            even.append(replace(terms, m=between, L=between))
            steep = rounded(share * terms.count)
            parts = (steep, terms.L), (terms.count - steep, terms.m)
            uneven += [Terms(count, terms.probability, curvature, curvature) for count, curvature in parts if count]
        yield tuple(even)
        if len(even) < len(uneven) <= MOST_SPLIT and table.m <= mean_curvature(tuple(uneven), "L") <= table.L:
            yield tuple(uneven)
        if len(even) > 1:
            yield from _steepest_first(table, target - lo, rounded)


def _steepest_first(table: Table, excess: Fraction, rounded: Callable[[Fraction], int]) -> Iterator[tuple[Terms, ...]]:
    """Terms at their limits, of which those that add most variance are steep. Only one class is split."""
    for rank in (lambda t: t.L, lambda t: t.L / t.probability, lambda t: t.L * t.probability):
        left, found = excess * table.n, []
        for terms in sorted(table.classes, key=rank, reverse=True):
            width = Fraction(terms.L) - Fraction(terms.m)
            steep = min(max(rounded(left / width), 0), terms.count) if width else 0
            left, parts = left - steep * width, ((steep, terms.L), (terms.count - steep, terms.m))
            found += [Terms(count, terms.probability, curvature, curvature) for count, curvature in parts if count]
        if table.m <= mean_curvature(tuple(found), "L") <= table.L:
            yield tuple(sorted(found, key=astuple))


def worst_table(table: Table) -> tuple[float, Example]:
    """The slowest of those quadratics, with its rate."""
    rates = dict.fromkeys(_quadratic_classes(table), math.inf)
    for classes in rates:
        with np.errstate(over="ignore", invalid="ignore"), contextlib.suppress(OverflowError):
            rates[classes] = table_rate(StoredGradients(**{**field_values(table), "classes": classes}))
    worst = max(rates, key=rates.__getitem__)
    listed = ", ".join(f"{terms.count} of curvature {terms.L:.6g}" for terms in worst)
    return rates[worst], Example(tuple((terms.count, terms.L) for terms in worst), f"quadratic terms: {listed}")


def _sampled_quadratics(sampling: Sampling) -> Iterator[tuple[Array, Array, Example]]:
    """Terms h x² / 2 + s x, with h at its two limits: the moments' change, what unit variance adds, and the member."""
    A, B, C = sampling.update.A, sampling.update.B, sampling.update.C
    for mean in (sampling.m, sampling.L):
        deviation = math.sqrt(sampling.L - mean) * math.sqrt(mean - sampling.least)
        for factor in dict.fromkeys((1 - sampling.relative_noise, 1 + sampling.relative_noise)):
            spread = factor * deviation * B @ C
            change = moment_change(A - np.eye(len(A)) + factor * mean * B @ C) + np.kron(spread, spread)
            curvatures = f"{sampling.least:.6g} and {sampling.L:.6g}, on average " * (deviation > 0) + f"{mean:.6g}"
            scaled = f"; gradients scaled by {factor:.6g}" * (factor != 1)
            member = Example((mean, deviation, factor), f"quadratic terms of curvature {curvatures}{scaled}")
            yield change, np.kron(factor * B, factor * B), member


def worst_sampling(sampling: Sampling) -> tuple[float | None, Example | None]:
    """The slowest of those quadratics, with its rate. None of them has bounded gradients."""
    if sampling.assumption in BOUNDED:
        return None, None
    with np.errstate(over="ignore", invalid="ignore"):
        rates = [(moment_rate(change), member) for change, _, member in _sampled_quadratics(sampling)]
    return max(rates, key=lambda pair: pair[0])


def worst_floor(sampling: Sampling) -> tuple[float | None, Example | None]:
    """The one with the largest steady error, given that all converge."""
    if sampling.assumption in BOUNDED:
        return None, None
    error = (sampling.update.E.T @ sampling.update.E).ravel()
    floors = [
        (error @ np.linalg.solve(-change, drive), member) for change, drive, member in _sampled_quadratics(sampling)
    ]
    return max(((floor.item(), member) for floor, member in floors), key=lambda pair: pair[0])
