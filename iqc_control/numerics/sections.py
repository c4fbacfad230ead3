"""A denominator with exact coefficients as a chain of sections, each of which double precision holds well."""

from collections.abc import Sequence
from typing import NamedTuple

import flint
import numpy as np
from flint import fmpq, fmpq_poly

from ..kernel.arb import high_precision
from ..kernel.arrays import Array
from .exact import ModelMismatch, rational, rounded
from .guard import PRECISION

CROWDED = 1e5
"""A polynomial is crowded if its terms are this much larger than its value somewhere on the stability boundary. A
companion form loses that factor in accuracy, and a Lyapunov inequality about its square."""


def shifted(polynomial: fmpq_poly, centre: float) -> fmpq_poly:
    """The polynomial in the variable z - centre."""
    return polynomial(fmpq_poly([rational(centre), 1])) if centre else polynomial


class Section(NamedTuple):
    """1 / polynomial, realized as the controller form in the variable z - centre. The polynomial is monic."""

    polynomial: fmpq_poly
    centre: float = 0.0

    def first_row(self) -> list[fmpq]:
        """Of the matrix A. Below it A has ones under the diagonal, and `centre` on it."""
        row = [-x for x in shifted(self.polynomial, self.centre).coeffs()[-2::-1]]
        return [row[0] + rational(self.centre), *row[1:]]


def roots(polynomial: fmpq_poly) -> list[flint.acb]:
    """Balls around the roots, each as often as it occurs."""
    with high_precision(PRECISION // 2):
        return [root for root, order in polynomial.complex_roots() for _ in range(order)]


def is_stable(root: flint.acb, discrete: bool) -> bool:
    with high_precision(PRECISION):
        return bool(abs(root) < 1 if discrete else root.real < 0)


def crowding(polynomial: fmpq_poly, discrete: bool, centre: float = 0.0) -> tuple[float, Array]:
    """The loss of accuracy that `CROWDED` limits, for the polynomial in z - centre, and estimates of its roots."""
    coefficients = rounded(shifted(polynomial, centre).coeffs()[::-1])
    core = coefficients[: np.flatnonzero(coefficients)[-1] + 1]  # roots at the centre are exact
    found = np.roots(core) + centre
    points = (np.exp(1j * np.angle(found)) if discrete else 1j * found.imag) - centre
    with np.errstate(all="ignore"):
        powers = points[:, None] ** np.arange(len(core))[::-1]
        loss = np.nan_to_num(abs(powers) @ abs(core) / abs(powers @ core), nan=np.inf).max(initial=1)
    return float(loss), np.append(found, np.full(len(coefficients) - len(core), centre))


def split(polynomial: fmpq_poly, discrete: bool) -> tuple[list[Section], Array]:
    """Sections whose product is the polynomial to rounding, and its roots.

    That is the polynomial itself unless it is crowded. Otherwise each real root and each complex pair is a section,
    the slowest last, and is rounded to the side of the stability boundary on which it lies.
    """
    if polynomial.degree() < 1:
        return [], np.zeros(0)
    loss, estimates = crowding(polynomial, discrete)
    if loss < CROWDED:
        return [Section(polynomial)], estimates
    balls = roots(polynomial)
    upper = [root for root in balls if not root.imag < 0]
    upper.sort(key=lambda root: -abs(complex(root) - discrete))
    return [_section_at(root, discrete) for root in upper], np.array([complex(root) for root in balls])


def _section_at(root: flint.acb, discrete: bool) -> Section:
    centre = float(root.real) if root.real != 0 else 0.0
    square = rational(float(root.imag) ** 2)
    if discrete and square < 1:
        stable = is_stable(root, True)
        while (rational(centre) ** 2 + square < 1) != stable:
            step = max(np.spacing(abs(centre)), np.spacing(0.5))
            if abs(centre) > 0.5:
                centre += float(np.copysign(step, centre)) * (-1 if stable else 1)
            else:
                square += rational(step) * (-1 if stable else 1)
    elif discrete and is_stable(root, True):
        square = rational(1 - 4 * np.spacing(0.5) - centre**2)
    line = fmpq_poly([-rational(centre), 1])
    return Section(line * line + square if square else line, centre)


def whole(factor: fmpq_poly, discrete: bool) -> Section:
    """One section for an exact factor, about the centre that suits it best."""
    centres = (0.0, 1.0, -1.0) if discrete and crowding(factor, True)[0] > CROWDED else (0.0,)
    section = Section(factor, min(centres, key=lambda centre: crowding(factor, discrete, centre)[0]))
    row = [rational(x) for x in rounded(section.first_row())]
    held = shifted(fmpq_poly([-x for x in row[:0:-1]] + [rational(section.centre) - row[0], 1]), -section.centre)
    if _stable_roots(held, discrete) > _stable_roots(factor, discrete):
        raise ModelMismatch(
            "a pole that several entries of a transfer matrix share is so near the stability boundary that rounding "
            "makes it stable; give the model as a StateSpace"
        )
    return section


def _stable_roots(polynomial: fmpq_poly, discrete: bool) -> int:
    return sum(is_stable(root, discrete) for root in roots(polynomial))


def output_row(numerator: fmpq_poly, chain: Sequence[Section]) -> list[fmpq]:
    """The row of C that gives a chain this numerator, whose degree is below the chain's.

    With p_m the last section, numerator = r_m + p_m (r_(m-1) + p_(m-1) (...)), and r_k weights the states of section k.
    """
    row: list[fmpq] = []
    for section in reversed(chain):
        numerator, remainder = divmod(numerator, section.polynomial)
        remainder = shifted(remainder, section.centre)
        row[:0] = [remainder[k] for k in reversed(range(section.polynomial.degree()))]
    return row
