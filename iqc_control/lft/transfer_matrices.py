"""Realizations of transfer matrices whose coefficients are expressions."""

from itertools import accumulate
from typing import Any

import numpy as np

from ..numerics.realization import state_space
from .elimination import row_basis
from .matrices import LFT, appended
from .ratios import Polynomial, column, trimmed, varies

Polynomials = Any
"""A two-dimensional array of them."""


def realized_matrix(nums: Polynomials, dens: Polynomials, discrete: bool, varying: bool) -> LFT:
    """Of the realizations by columns and by rows, the one with the fewest integrators, and then the fewest states."""
    forms = []
    if not varying:  # a parameter that varies cannot be moved past an integrator
        last, first = _integrating_last(nums, dens, discrete), _integrating_last(nums.T, dens.T, discrete)
        forms = ([last] if last else []) + ([(first[0], first[1].transposed())] if first else [])
    elif any(len(den) > 1 and varies([num, den]) for num, den in zip(nums.flat, dens.flat, strict=True)):
        return _by_columns(nums, dens)  # by rows, it would act on the other side of the states
    forms = forms or [(0, _by_columns(nums, dens)), (0, _by_columns(nums.T, dens.T).transposed())]
    return min(forms, key=lambda form: (form[0], len(form[1].where(None))))[1]


def _spelling(polynomial: Polynomial) -> tuple[Any, ...]:
    return tuple(frozenset(c.terms.items()) for c in polynomial)


def _by_columns(nums: Polynomials, dens: Polynomials) -> LFT:
    """A realization in which the entries of a column that have the same denominator share their states."""
    groups: dict[Any, list[int]] = {}
    for i, j in np.ndindex(nums.shape):
        if nums[i, j]:
            groups.setdefault((j, _spelling(dens[i, j])), []).append(i)
    parts = [column(list(nums[rows, key[0]]), dens[rows[0], key[0]]) for key, rows in groups.items()]
    left = np.eye(nums.shape[0])[:, [i for rows in groups.values() for i in rows]]
    return appended(parts).between(left, np.eye(nums.shape[1])[[key[0] for key in groups]]).reduced()


def _divided(polynomial: Polynomial, discrete: bool) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder for the divisor z - 1 or s."""
    sums = tuple(accumulate(polynomial[::-1]))[::-1] if discrete else polynomial
    return sums[1:], trimmed(sums[:1])


def _integrating_last(nums: Polynomials, dens: Polynomials, discrete: bool) -> tuple[int, LFT] | None:
    """How many integrators, and a realization in which they come last. A spare copy would be a mode that never decays.

    With σ = s or z - 1, an entry is q / d + Σ r_k / (d σ^k). Only independent rows of the r_k / d are integrated.
    It is `None` without integrators, and where it would cancel one that no neighbouring entry keeps.
    """
    nums, dens, (p, m) = nums.copy(), dens.copy(), nums.shape
    remainders: dict[tuple[int, int], dict[int, Polynomial]] = {}  # by row and power, then by column
    orders, kept = np.zeros((2, p, m), int)
    for i, j in np.ndindex(p, m):
        found: list[Polynomial] = []
        while nums[i, j] or found:
            quotient, rest = _divided(dens[i, j], discrete)
            if rest:
                break
            dens[i, j], (nums[i, j], rest) = quotient, _divided(nums[i, j], discrete)
            found.append(rest)
        orders[i, j] = len(found)
        for power, rest in enumerate(found[::-1], 1):
            if rest:
                remainders.setdefault((i, power), {})[j], kept[i, j] = rest, power
    if not remainders or (orders > np.maximum(kept.max(axis=0), kept.max(axis=1)[:, None])).any():
        return None

    rows = [
        {(j, _spelling(dens[i, j]), term): value for j, (r,) in row.items() for term, value in r.terms.items()}
        for (i, _), row in remainders.items()
    ]
    features = list(dict.fromkeys(feature for row in rows for feature in row))
    basis, V = row_basis(np.array([[row.get(feature, 0.0) for feature in features] for row in rows]))
    places = list(remainders)
    tops = np.empty((len(basis), m), object)
    for b, j in np.ndindex(tops.shape):
        tops[b, j] = remainders[places[basis[b]]].get(j, ())
    inner = _by_columns(np.vstack([nums, tops]), np.vstack([dens, dens[[places[b][0] for b in basis]]]))

    series = np.zeros((p, len(basis), orders.max()))
    for (i, power), weights in zip(places, V, strict=True):
        series[i, :, power - 1] = weights
    trimmed_series = {key: np.trim_zeros(series[key], "b") for key in np.ndindex(p, len(basis)) if series[key].any()}
    entries = {key: (num, np.eye(len(num) + 1)[0]) for key, num in trimmed_series.items()}
    A, B, C, D = state_space(entries, (p, len(basis)), False)
    outer = np.block([[A + discrete * np.eye(len(A)), np.zeros((len(A), p)), B], [C, np.eye(p), D]])
    return len(A), (LFT(outer, (None,) * len(A)) @ inner).reduced()
