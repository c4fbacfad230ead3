"""Taylor models: matrices that depend on parameters δ in [-1, 1], as a polynomial and a bound on what it leaves out.

Source: Makino and Berz, "Taylor models and other validated functional inclusion methods" (2003). Rounding is bounded
as in `discs`, and joins the remainder. No floating-point flag is read: each bound is at least TINY, which covers any
underflow, and an overflow leaves an infinity or a NaN, with which no test passes.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.sparse import csr_array

from .arrays import Array
from .interval import EPS, TINY
from .lmi import Matrix

MOST_PAIRS = 2**14
"""Of monomials in one product. With it, no sum here has so many terms that SPARE fails to cover its rounding."""
SPARE = 1 + 2.0**-36
"""The factor on each bound for the rounding of the bound itself."""
MOST_ROUNDS = 25  # of a fixed-point iteration
WIDENING = 1.3  # of a trial enclosure; an iteration must contract by more than this
GRID = 2200  # the most points at which a polynomial is evaluated


class MonomialBasis:
    """Those of up to a total degree in so many parameters, in the order of their degrees."""

    def __init__(self, parameters: int, degree: int):
        if not (degree >= 0 and pairs_of(parameters, degree) <= MOST_PAIRS):
            raise ValueError("the polynomials have too many terms")
        self.parameters, self.degree = parameters, degree * bool(parameters)
        self._factors = [f for d in range(degree + 1) for f in combinations_with_replacement(range(parameters), d)]
        self.powers = np.array([[f.count(i) for i in range(parameters)] for f in self._factors], int)
        self.degrees = self.powers.sum(axis=1)
        self.starts = np.searchsorted(self.degrees, np.arange(self.degree + 2))
        self._tables: dict[tuple[int, int], tuple[Array, Array, csr_array]] = {}

    def table(self, first: int, second: int) -> tuple[Array, Array, csr_array]:
        """For two polynomials of these lengths: the pairs of terms whose products are kept, and the sums of those."""
        if (first, second) not in self._tables:
            index, ends = {f: k for k, f in enumerate(self._factors)}, self.starts[self.degree + 1 - self.degrees]
            left, right = np.array([(i, j) for i in range(first) for j in range(min(ends[i], second))]).T
            rows = [index[tuple(sorted(self._factors[i] + self._factors[j]))] for i, j in zip(left, right, strict=True)]
            self._tables[first, second] = left, right, csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))
        return self._tables[first, second]

    def roughly_highest(self, terms: Array) -> Array:
        """An upper bound on each column's real polynomial: the sum of its terms' own largest values."""
        even = ~(self.powers % 2).any(axis=1)[1:, None]
        tops = np.where(even, np.maximum(terms[1:], 0), abs(terms[1:])).sum(axis=0)
        return terms[0] + tops + (SPARE - 1) * abs(terms).sum(axis=0)

    def highest(self, terms: Array) -> Array:
        """A closer bound, from a grid with the spacing h that holds the vertices.

        Along one parameter a function exceeds its values on the grid by at most h² / 8 times a bound on minus its
        second derivative, and not at all if its slope keeps one sign. These allowances add up.
        """
        values, spacing = self.grid
        sizes, powers, linear = abs(terms), self.powers.T, slice(1, 1 + self.parameters)
        monotone = 2 * sizes[linear] > powers @ sizes * SPARE
        square = (self.degrees == 2) & (powers == 2)
        bend = (powers * (powers - 1) * ~square) @ sizes - 2.0 * square @ terms
        allowance = np.where(monotone, 0, np.maximum(bend, 0)).sum(axis=0) * spacing**2 / 8
        return (values @ terms).max(axis=0) + allowance + (SPARE - 1) * (1 + self.degrees**2) @ sizes

    def largest_sum(self, terms: Array) -> float:
        """A bound on the sum of all columns' moduli: its values on the grid, and allowances as in `highest`."""
        sizes = abs(terms).sum(axis=1)
        if not self.has_grid:
            return float(sizes.sum()) * SPARE
        values, spacing = self.grid
        allowance = (self.powers * (self.powers - 1)).sum(axis=1) * spacing**2 / 8 + (SPARE - 1)
        return float(min(abs(values @ terms).sum(axis=1).max() + allowance @ sizes, sizes.sum())) * SPARE

    @property
    def has_grid(self) -> bool:
        return self.degree > 0 and 2**self.parameters <= GRID

    @cached_property
    def grid(self) -> tuple[Array, float]:
        """The monomials at each point, and the spacing."""
        count = max(math.floor(GRID ** (1 / max(self.parameters, 3))), 2)
        points = np.array(list(product(np.linspace(-1, 1, count), repeat=self.parameters)))
        values = np.ones((len(points), len(self.powers)))
        for coordinate, powers in zip(points.T, self.powers.T, strict=True):
            values *= np.vander(coordinate, self.degree + 1, increasing=True)[:, powers]
        return values, 2 / (count - 1) * SPARE


monomials = lru_cache(maxsize=16)(MonomialBasis)


def pairs_of(parameters: int, degree: int) -> int:
    """How many products of terms one product of two polynomials keeps."""
    return math.comb(2 * parameters + degree, degree)


class TaylorModel:
    """Every function of δ that is, entry by entry, within `rad` of a polynomial and at most `cap` in modulus.

    `terms` holds the coefficients, indexed (monomial, ..., row, column). It may end after any degree.
    """

    def __init__(self, basis: MonomialBasis, terms: Array, rad: Array | None = None, cap: Array | float = math.inf):
        self.basis, self.terms, self.cap = basis, terms, cap
        self.rad = np.zeros(terms.shape[1:]) if rad is None else rad

    @classmethod
    def of(cls, basis: MonomialBasis, real: Matrix, imaginary: Matrix | None = None) -> "TaylorModel":
        """A constant, from interval matrices of any precision."""
        mid, rad = real.mid, (real - real.mid).magnitude()
        if imaginary is not None:
            mid, rad = mid + 1j * imaginary.mid, (rad + (imaginary - imaginary.mid).magnitude()) * SPARE
        return cls(basis, mid[None], rad)

    def constant(self, value: Array, rad: Array | None = None) -> "TaylorModel":
        return TaylorModel(self.basis, value[None], rad)

    @cached_property
    def by_degree(self) -> Array:
        """The sum of the coefficients' moduli for each degree."""
        starts = self.basis.starts
        return np.add.reduceat(abs(self.terms), starts[starts < len(self.terms)]) * SPARE + TINY

    @cached_property
    def _beyond(self) -> Array:
        """The same sums over each degree and all higher ones."""
        return self.by_degree[::-1].cumsum(axis=0)[::-1]

    @cached_property
    def size(self) -> Array:
        """A bound on the modulus of each entry."""
        return np.minimum((self._beyond[0] + self.rad) * SPARE, self.cap)

    def rearranged(self, move: Callable[[Array], Array]) -> "TaylorModel":
        """The result of an operation on the last axes that only moves, repeats or zeroes entries."""
        return TaylorModel(self.basis, move(self.terms), move(self.rad), move(self.size))

    def __getitem__(self, key: tuple[slice | Array, ...]) -> "TaylorModel":
        return self.rearranged(lambda M: M[..., *key])

    @staticmethod
    def side_by_side(parts: Sequence["TaylorModel"]) -> "TaylorModel":
        length = max(len(part.terms) for part in parts)
        pieces = ((part.padded(length), part.rad, part.size) for part in parts)
        return TaylorModel(parts[0].basis, *(np.concatenate(each, -1) for each in zip(*pieces, strict=True)))

    def padded(self, length: int) -> Array:
        missing = length - len(self.terms)
        return np.concatenate([self.terms, np.zeros((missing, *self.terms.shape[1:]))]) if missing else self.terms

    def __neg__(self) -> "TaylorModel":
        return TaylorModel(self.basis, -self.terms, self.rad, self.cap)

    def __add__(self, other: "TaylorModel") -> "TaylorModel":
        length = max(len(self.terms), len(other.terms))
        total = TaylorModel(self.basis, self.padded(length) + other.padded(length))
        total.rad = (self.rad + other.rad + EPS * total._beyond[0]) * SPARE
        return total

    def __sub__(self, other: "TaylorModel") -> "TaylorModel":
        return self + -other

    def __matmul__(self, other: "TaylorModel") -> "TaylorModel":
        inner = self.terms.shape[-1]
        return self._product(other, np.multiply if inner == 1 else np.matmul, inner)

    def __mul__(self, other: "TaylorModel") -> "TaylorModel":
        return self._product(other, np.multiply, 1)

    def _product(self, other: "TaylorModel", times: Callable[[Array, Array], Array], inner: int) -> "TaylorModel":
        """With the polynomials P and Q, AB - PQ = P (B - Q) + (A - P) B. Terms beyond the degree join that remainder.

        An entry whose remainder has outgrown the product of the sizes is known better as 0 within that product.
        """
        count = min(len(self.terms), len(other.terms))
        if count == 1:
            terms = times(self.terms, other.terms)
        else:
            left, right, sums = self.basis.table(len(self.terms), len(other.terms))
            pairs = times(self.terms[left], other.terms[right])
            terms = (sums @ pairs.reshape(len(left), -1).view(float)).view(pairs.dtype).reshape(-1, *pairs.shape[1:])
        rad = times(self._beyond[0], other.rad + 2 * (inner + count + 3) * EPS * other._beyond[0])
        rad += times(self.rad, other.size)
        first = self.basis.degree + 2 - len(other.by_degree)  # the lowest degree here of which a product is dropped
        if len(own := self.by_degree[first:]):
            rad += times(own, other._beyond[::-1][: len(own)]).sum(axis=0)
        cap = times(self.size, other.size) * SPARE + TINY
        if (lost := rad > cap).any():
            terms[:, lost], rad[lost] = 0, cap[lost]
        return TaylorModel(self.basis, terms, rad * SPARE + TINY, cap)

    def sharpened(self) -> "TaylorModel":
        """The same, with a `cap` from the squared modulus, which a change of phase does not raise."""
        square = TaylorModel(self.basis, self.terms.conj(), self.rad) * self
        terms = square.padded(len(self.basis.powers)).real
        top = self.basis.roughly_highest(terms.reshape(len(terms), -1)).reshape(self.rad.shape)
        return TaylorModel(self.basis, self.terms, self.rad, np.minimum(np.sqrt(top + square.rad) * SPARE, self.size))


def fixed_point(step: Callable[[TaylorModel], TaylorModel], start: TaylorModel) -> TaylorModel:
    """An enclosure of a solution of X = step(X) for each δ. Raises `ValueError` if none is found.

    If a continuous map takes a product of discs into its interior, it has a fixed point there (Brouwer). If it is
    affine, its linear part then has a spectral radius below 1, so that its equation is nonsingular.
    """
    guess, rad = start.terms, np.zeros(start.rad.shape)
    for _ in range(MOST_ROUNDS):
        image = step(TaylorModel(start.basis, guess))
        change = TaylorModel(start.basis, image.terms) - TaylorModel(start.basis, guess)
        guess, rad = image.terms, change.size + image.rad
        if not change.size.max(initial=0) > image.rad.max(initial=0):
            break
    for _ in range(MOST_ROUNDS):
        rad = WIDENING**2 * rad
        image = step(TaylorModel(start.basis, guess, rad))
        reached = (image - TaylorModel(start.basis, guess)).size
        if (reached < rad).all():
            return image
        rad = reached / WIDENING
    raise ValueError("the iteration does not contract")
