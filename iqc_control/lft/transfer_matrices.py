"""Realizations of transfer matrices whose coefficients are expressions."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat, fmpq_poly

from ..numerics.limits import within
from ..numerics.realization import exact_state_space
from ..numerics.shared_poles import ExactEntries, not_clearly_stable
from .expressions import Atom
from .guard import Point, evaluated, require_response, trial_points
from .matrices import LFT, appended
from .ratios import Polynomial, column, divided, fixed, varies

Polynomials = Any
"""A two-dimensional array of `Polynomial` objects, whose entries NumPy's types cannot describe."""


def realized_matrix(nums: Polynomials, dens: Polynomials, discrete: bool, atoms: Mapping[str, Atom]) -> LFT:
    """A guarded realization. It is refused if it has a spare copy of an unstable or boundary pole."""

    def written(point: Point) -> ExactEntries:
        return {key: (fixed(point, nums[key]), fixed(point, dens[key])) for key in np.ndindex(nums.shape) if nums[key]}

    varying = any(atom.rate for atom in atoms.values())
    lft = _fewest_states(nums, dens, discrete, varying)
    require_response(lft, written, atoms, discrete)
    if not varying:  # otherwise the copies differ, since each has its own history of the parameters
        point, n = trial_points(atoms)[-1], len(lft.where(None))
        matrices = (
            evaluated(lft, atoms, [point]).value[0, :n, :n],
            exact_state_space(written(point), nums.shape, discrete)[0],
        )
        ours, needed = (not_clearly_stable(np.linalg.eigvals(A), discrete).sum() for A in matrices)
        if ours > needed:
            raise ValueError(
                "entries of this transfer matrix share an unstable or boundary pole, of which its realization would "
                "have a copy that no feedback could move. Write the model with iqc.ss, or join its parts with "
                "iqc.interconnect, so that this pole is written once"
            )
    return lft


def _fewest_states(nums: Polynomials, dens: Polynomials, discrete: bool, varying: bool) -> LFT:
    """Of the realizations by columns and by rows, the one with the fewest integrators, and then the fewest states."""
    forms = []
    if not varying:  # a parameter that varies cannot be moved past an integrator
        last, first = _integrating_last(nums, dens, discrete), _integrating_last(nums.T, dens.T, discrete)
        forms = ([last] if last else []) + ([(first[0], first[1].transposed())] if first else [])
    elif any(len(den) > 1 and varies([num, den]) for num, den in zip(nums.flat, dens.flat, strict=True)):
        return _by_columns(nums, dens, discrete)  # by rows, it would act on the other side of the states
    forms = forms or [(0, _by_columns(nums, dens, discrete)), (0, _by_columns(nums.T, dens.T, discrete).transposed())]
    return min(forms, key=lambda form: (form[0], len(form[1].where(None))))[1]


def _spelling(polynomial: Polynomial) -> tuple[Hashable, ...]:
    return tuple(frozenset(c.terms.items()) for c in polynomial)


def _by_columns(nums: Polynomials, dens: Polynomials, discrete: bool) -> LFT:
    """A realization in which the entries of a column that have the same denominator share their states."""
    groups: dict[tuple[int, Hashable], list[int]] = {}
    for i, j in np.ndindex(nums.shape):
        if nums[i, j]:
            groups.setdefault((j, _spelling(dens[i, j])), []).append(i)
    within("states", sum(len(dens[rows[0], key[0]]) - 1 for key, rows in groups.items()))
    parts = [column(list(nums[rows, key[0]]), dens[rows[0], key[0]], discrete) for key, rows in groups.items()]
    left = np.eye(nums.shape[0])[:, [i for rows in groups.values() for i in rows]]
    return appended(parts).between(left, np.eye(nums.shape[1])[[key[0] for key in groups]]).reduced()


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
            quotient, rest = divided(dens[i, j], discrete)
            if rest:
                break
            dens[i, j], (nums[i, j], rest) = quotient, divided(nums[i, j], discrete)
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
    echelon, rank = fmpq_mat([[row.get(feature, 0) for row in rows] for feature in features]).rref()
    V = echelon.tolist()[:rank]  # row i is the sum of V[b][i] times row basis[b]
    basis = [next(i for i, weight in enumerate(weights) if weight) for weights in V]
    places = list(remainders)
    tops = np.empty((len(basis), m), object)
    for b, j in np.ndindex(tops.shape):
        tops[b, j] = remainders[places[basis[b]]].get(j, ())
    inner = _by_columns(np.vstack([nums, tops]), np.vstack([dens, dens[[places[b][0] for b in basis]]]), discrete)

    series: dict[tuple[int, int], dict[int, fmpq]] = {}  # by entry, the coefficient of each power of 1 / σ
    for b, weights in enumerate(V):
        for (i, power), weight in zip(places, weights, strict=True):
            if weight:
                series.setdefault((i, b), {})[power] = weight
    entries = {
        key: (fmpq_poly([terms.get(k, 0) for k in range(max(terms), 0, -1)]), fmpq_poly([0, 1]) ** max(terms))
        for key, terms in series.items()
    }
    A, B, C, D = exact_state_space(entries, (p, len(basis)), False)
    outer = np.block([[A + discrete * np.eye(len(A)), np.zeros((len(A), p)), B], [C, np.eye(p), D]])
    return len(A), (LFT(outer, (None,) * len(A)) @ inner).reduced()
