"""Unstable and boundary poles that several entries of a transfer matrix have.

Realizing the entries apart makes copies of such a pole, and a spare copy is a mode that no feedback can move. Copies
are removed only where exact arithmetic shows them to be hidden. Tolerances decide one thing here: whether to refuse a
matrix in which a copy would be hidden but for rounding.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import flint
import numpy as np
from flint import fmpq_mat, fmpq_poly
from scipy.sparse.csgraph import connected_components

from ..kernel.arb import high_precision
from ..kernel.arrays import Array
from .exact import as_entries, as_exact
from .guard import PRECISION
from .sections import roots

_OVER_ROUNDING, _OVER_SPREAD = 10, 100  # by which factors a rank's tolerance outweighs rounding and the poles' spread

ExactEntries = dict[tuple[int, int], tuple[fmpq_poly, fmpq_poly]]
"""The numerator and the denominator of each nonzero entry."""

Label = TypeVar("Label", bound=Hashable)

_MARGIN = 1e-6  # a stable pole this near the boundary, relative to its size, may be a boundary pole that was rounded
_ROUNDING = 1e-13  # the relative error that a few products, or a conversion from state space, leave in a coefficient
_APART = 1e-3  # poles that differ by more than this share of the distance to the next pole are different poles
_HIGHEST_ORDER = 4  # rounding spreads a pole of higher order by more than _APART


@dataclass(frozen=True, eq=False)
class PoleFactor:
    """A monic factor of a denominator that is irreducible over the rationals. `critical`: not clearly stable."""

    polynomial: fmpq_poly
    roots: Array
    critical: bool


class ExactPoles:
    """The exact factors of the denominators of a transfer matrix."""

    def __init__(self, entries: ExactEntries, shape: tuple[int, int], discrete: bool):
        self.entries, self.shape, self.discrete = entries, shape, discrete
        self._known: dict[str, PoleFactor] = {}
        self._factors: dict[str, list[PoleFactor]] = {}
        self._groups: dict[PoleFactor, Array] = {}
        self._by_entry = {key: self.factors(den) for key, (_, den) in entries.items() if den.degree() > 0}

    def factors(self, den: fmpq_poly) -> list[PoleFactor]:
        """Each as often as it divides `den`. Equal factors of different denominators are one object."""
        if (key := str(den)) not in self._factors:
            self._factors[key] = [self._factor(f) for f, order in den.factor()[1] for _ in range(order)]
        return self._factors[key]

    def _factor(self, polynomial: fmpq_poly) -> PoleFactor:
        polynomial = polynomial / polynomial.leading_coefficient()
        if (key := str(polynomial)) not in self._known:
            found = np.array([complex(root) for root in roots(polynomial)])
            self._known[key] = PoleFactor(polynomial, found, bool(not_clearly_stable(found, self.discrete).any()))
        return self._known[key]

    def groups(self, factor: PoleFactor) -> Array:
        """A number for each row. Rows have the same one if entries with this factor link them through columns."""
        if factor not in self._groups:
            self._groups[factor] = _linked(self._orders(factor))
        return self._groups[factor]

    def orders(self, factor: PoleFactor) -> dict[int, int]:
        """For each group of rows, how often the user wrote the factor: its highest power in one denominator."""
        return _highest(self._orders(factor), self.groups(factor))

    def _orders(self, factor: PoleFactor) -> Array:
        orders = np.zeros(self.shape, int)
        for key, factors in self._by_entry.items():
            orders[key] = factors.count(factor)
        return orders

    def require_unambiguous(self, copies: Mapping[PoleFactor, int], what: str) -> None:
        """Refuse a realization with these copies of the factors if rounding alone keeps one from being hidden."""
        poles = {key: np.concatenate([f.roots for f in factors]) for key, factors in self._by_entry.items()}
        realized = np.concatenate([np.tile(factor.roots, count) for factor, count in copies.items()])
        tested: list[tuple[complex, float]] = []
        for centre in (centre for own in poles.values() for centre in self._centres(own)):
            if any(abs(centre - other) <= radius for other, radius in tested):
                continue
            near = {key: cluster for key, own in poles.items() if (cluster := _cluster(own, centre))[0]}
            radius = max((spread for _, spread, _ in near.values()), default=0.0)
            tested.append((centre, radius))
            orders = np.zeros(self.shape, int)
            for key, (order, _, _) in near.items():
                orders[key] = order
            count = int((abs(realized - centre) <= radius).sum())
            if len(near) < 2 or count <= sum(_highest(orders, _linked(orders)).values()):
                continue
            blur = max(spread / gap for _, spread, gap in near.values())
            tolerance = _OVER_ROUNDING * _ROUNDING + _OVER_SPREAD * blur
            if count > _rank(self._hankel(poles, orders, centre), min(tolerance, _APART)):
                first, *_, last = map(list, near)
                raise ValueError(
                    f"{what} is ambiguous: its entries {first} to {last} share the pole at "
                    f"{'z' if self.discrete else 's'} = {centre if centre.imag else centre.real:.6g} only up to "
                    "rounding, in its place or in the rank of its residues. As written it has a second mode there, "
                    "which no feedback could move. Give the model as a StateSpace, or join its parts with "
                    "iqc.interconnect, so that this pole is written once"
                )

    def _centres(self, poles: Array) -> Iterator[complex]:
        """The critical poles of one entry, with a multiple pole that rounding has split taken at its mean."""
        for pole in poles[not_clearly_stable(poles, self.discrete) & (poles.imag >= 0)]:
            nearest = poles[np.argsort(abs(poles - pole))]
            means = [
                (order, complex(nearest[:order].mean())) for order in range(min(len(poles), _HIGHEST_ORDER), 1, -1)
            ]
            yield next((mean for order, mean in means if _cluster(poles, mean)[0] == order), complex(pole))

    def _hankel(self, poles: Mapping[tuple[int, int], Array], orders: Array, centre: complex) -> Array:
        """The block Hankel matrix of the Laurent coefficients at `centre`, with the nearby poles moved there.

        Its rank is the number of states that this pole needs (Kailath, Linear Systems, 1980).
        """
        top = int(orders.max())
        laurent = np.zeros((2 * top, *self.shape), complex)
        for i, j in np.argwhere(orders).tolist():
            order, offsets = int(orders[i, j]), poles[i, j] - centre
            with high_precision(PRECISION):
                num = flint.acb_poly(self.entries[i, j][0])(flint.acb_poly([centre, 1])).coeffs()
            series = np.array([complex(x) for x in num[:order]] + [0] * (order - len(num)))
            for offset in offsets[np.argsort(abs(offsets))][order:]:
                series = np.convolve(series, -((1 / offset) ** np.arange(1, order + 1)))[:order]
            laurent[:order, i, j] = series[::-1]
        return np.block([[laurent[a + b] for b in range(top)] for a in range(top)])


def not_clearly_stable(poles: Array, discrete: bool) -> Array:
    """For each pole, whether it is unstable, on the boundary, or so near it that it may have been rounded off it."""
    if discrete:
        return abs(poles) > 1 - _MARGIN
    return poles.real >= -np.maximum(_MARGIN * abs(poles), _ROUNDING * abs(poles).max(initial=0))


def _linked(orders: Array) -> Array:
    return connected_components(orders @ orders.T)[1]


def _highest(orders: Array, groups: Array) -> dict[int, int]:
    return {group: int(orders[groups == group].max()) for group in set(groups.tolist())}


def _cluster(poles: Array, centre: complex) -> tuple[int, float, float]:
    """How many of a denominator's poles are at `centre` but for rounding, their distance, and that of the next."""
    offsets = (poles - centre)[np.argsort(abs(poles - centre))]
    size = max(abs(poles).max(), abs(centre)) or 1.0
    distances = np.append(abs(offsets), size)
    for order in range(len(poles), 0, -1):
        if distances[order - 1] <= _APART * distances[order] and distances[order] > 0:
            # Rounding the coefficients changes the near factor by that much more as the other poles crowd in.
            crowding = np.prod((abs(centre) + abs(offsets[order:] + centre)) / distances[order:-1])
            if (abs(np.poly(offsets[:order] / size)[1:]) <= _ROUNDING * crowding).all():
                return order, float(distances[order - 1]), float(distances[order])
    return 0, 0.0, size


def _rank(M: Array, tolerance: float) -> int:
    """By elimination, in which an entry is zero if its terms cancel to the tolerance. Units do not matter to it."""
    rank = 0
    while M.any():
        i, j = np.unravel_index(abs(M).argmax(), M.shape)
        update = np.outer(M[:, j] / M[i, j], M[i])
        M, rank = np.where(abs(M - update) <= tolerance * abs(update), 0, M - update), rank + 1
    return rank


def without_copies(S: Array, labels: list[Label], factors: Sequence[PoleFactor]) -> tuple[Array, list[Label]]:
    """The rational [[A, B], [C, 0]] without its hidden modes at these factors, and the labels of the states left.

    A must be block lower triangular, with each of the factors in diagonal blocks of its own. Whole blocks go, and the
    others stay as they are, so rounding the result cannot move an integrator.
    """
    for factor in factors:
        for _ in ("unobservable", "uncontrollable"):
            n = len(labels)
            pivots, modes = _unobservable(S[:n, :n], S[n:, :n], factor.polynomial)
            if pivots:  # each hidden mode absorbs its first state
                S[:n] = as_entries(as_exact(S[:n]) - modes * as_exact(S[pivots]))
                S = np.delete(np.delete(S, pivots, axis=0), pivots, axis=1)
                labels = [label for k, label in enumerate(labels) if k not in pivots]
            n = len(labels)  # the dual system, with its states reversed, is block lower triangular too
            S, labels = S.T[np.ix_(*(np.r_[n - 1 : -1 : -1, n:size] for size in S.T.shape))], labels[::-1]
    return S, labels


def _unobservable(A: Array, C: Array, factor: fmpq_poly) -> tuple[list[int], fmpq_mat]:
    """The pivots and the columns of the echelon basis of the unobservable modes at the roots of the factor."""
    n, a = len(A), as_exact(A)
    eye, value = as_exact(np.eye(n, dtype=int)), fmpq_mat(n, n)
    for coefficient in factor.coeffs()[::-1]:
        value = value * a + eye * coefficient
    basis = _kernel(value)
    while (larger := _kernel(value := value * value)).ncols() > basis.ncols():
        basis = larger
    rows, moved, c = [], basis, as_exact(C)
    for _ in range(basis.ncols()):
        rows += (c * moved).tolist()
        moved = a * moved
    if not rows:
        return [], basis
    echelon = (basis * _kernel(fmpq_mat(rows))).transpose().rref()[0]
    return [next(k for k, x in enumerate(row) if x) for row in echelon.tolist()], echelon.transpose()


def _kernel(M: fmpq_mat) -> fmpq_mat:
    """Columns that span the null space."""
    vectors, count = M.numer_denom()[0].nullspace()
    return fmpq_mat(count, M.ncols(), vectors.transpose().entries()[: count * M.ncols()]).rref()[0].transpose()
