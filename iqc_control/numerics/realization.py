"""State-space matrices for a transfer matrix. Every decision is made exactly, on the coefficients as written."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from flint import fmpq, fmpq_poly

from ..kernel.arrays import Array
from .exact import exact, rational, rounded
from .guard import RESPONSE_ERROR, near_poles, polynomial_response, require_same, response
from .limits import within
from .scaling import system_scale
from .sections import Section, output_row, split, whole
from .shared_poles import ExactEntries, ExactPoles, without_copies

Entries = dict[tuple[int, int], tuple[Array, Array]]
"""The numerator and the denominator of each nonzero entry, highest power first."""

MOST_SHARED_STATES = 400
"""Spare copies of poles are removed in rational arithmetic, whose cost grows with the cube of the states."""


class _Form(NamedTuple):
    """weights * numerators / den: one input direction and many outputs or, if `transposed`, the other way round."""

    den: fmpq_poly
    numerators: dict[int, fmpq_poly]
    weights: dict[int, fmpq]
    transposed: bool

    @property
    def row(self) -> int:
        """A row of the transfer matrix in which it stands."""
        return next(iter(self.weights if self.transposed else self.numerators))


def state_space(
    entries: Entries, shape: tuple[int, int], discrete: bool, what: str = "a transfer matrix"
) -> tuple[Array, Array, Array, Array]:
    """Balanced A, B, C, D of a proper transfer matrix, after the guard has compared their response with the entries."""
    return exact_state_space(
        {key: (exact(num), exact(den)) for key, (num, den) in entries.items()}, shape, discrete, what
    )


def exact_state_space(
    entries: ExactEntries, shape: tuple[int, int], discrete: bool, what: str = "a transfer matrix"
) -> tuple[Array, Array, Array, Array]:
    """`state_space` for rational coefficients."""
    written = {key: (num / den[den.degree()], den / den[den.degree()]) for key, (num, den) in entries.items()}
    D = np.zeros(shape)
    for key, (top, bottom) in written.items():
        D[key] = rounded([top[bottom.degree()]])[0]
    forms = _forms(written)
    within("states", sum(form.den.degree() for form in forms))
    if not forms:
        return np.zeros((0, 0)), np.zeros((0, shape[1])), np.zeros((shape[0], 0)), D
    S, n, poles = _system_matrix(forms, written, shape, discrete, what)
    rows, columns = system_scale(S, n, discrete)
    S = S / rows * columns
    S[n:, n:] = D
    points = near_poles(poles, discrete)
    require_same(
        response(S, n, points),
        polynomial_response(written, shape, points),
        lambda k, i, j: (
            f"double precision cannot hold entry [{i}, {j}] of {what} in state-space form, since its poles are too "
            f"many or too close: give the model as a StateSpace. Its response differs at {points[k]:.9g}"
        ),
        RESPONSE_ERROR,
    )
    return S[:n, :n], S[:n, n:], S[n:, :n], D


def _system_matrix(
    forms: list[_Form], written: ExactEntries, shape: tuple[int, int], discrete: bool, what: str
) -> tuple[Array, int, Array]:
    """[[A, B], [C, 0]], the number of states, and the poles."""
    if len(forms) == 1:
        chain, found = split(forms[0].den, discrete)
        return _assembled(forms, [chain], shape, rounded), forms[0].den.degree(), found
    poles = ExactPoles(written, shape, discrete)
    copies = Counter(factor for form in forms for factor in poles.factors(form.den))
    holders = Counter(factor for form in forms for factor in set(poles.factors(form.den)))
    shared = {f: whole(f.polynomial, discrete) for f, count in holders.items() if count > 1 and f.critical}
    chains, labels = [], []
    for form in forms:
        rest, last = form.den, [factor for factor in poles.factors(form.den) if factor in shared]
        for factor in last:
            rest //= factor.polynomial
        chains.append(split(rest, discrete)[0] + [shared[factor] for factor in last])
        states = [None] * rest.degree() + [(f, poles.groups(f)[form.row]) for f in last for _ in f.roots]
        labels += states[::-1] if form.transposed else states
    if shared:
        name = "states in a transfer matrix whose entries share unstable poles (use a StateSpace)"
        within(name, len(labels), MOST_SHARED_STATES)
        S = _assembled(forms, chains, shape, lambda row: np.array(list(row), object))
        S, labels = without_copies(S, labels, list(shared))
        left = Counter(label for label in labels if label)
        hidden = []  # copies that the user wrote, although no input or output shows them
        for factor, section in shared.items():
            counts = [
                (left[factor, group] // len(factor.roots), order) for group, order in poles.orders(factor).items()
            ]
            copies[factor] = sum(map(max, counts))
            hidden += [section] * (copies[factor] - sum(count for count, _ in counts))
        extra = _chain_matrix(hidden, rounded)
        S = np.pad(rounded(S.flat).reshape(S.shape), (len(extra), 0))
        S[: len(extra), : len(extra)] = extra
    else:
        S = _assembled(forms, chains, shape, rounded)
    poles.require_unambiguous(copies, what)
    return S, len(S) - shape[0], np.concatenate([factor.roots for factor in copies])


def _forms(written: ExactEntries) -> list[_Form]:
    """For the entries over each denominator, the forms by columns or by rows, whichever are fewer."""
    groups: list[tuple[fmpq_poly, dict[tuple[int, int], fmpq_poly]]] = []
    for key, (num, den) in written.items():
        if den.degree() > 0:
            if (group := next((group for group in groups if group[0] == den), None)) is None:
                groups.append(group := (den, {}))
            group[1][key] = num % den
    return [form for group in groups for form in min(_lines(*group, False), _lines(*group, True), key=len)]


def _lines(den: fmpq_poly, numerators: dict[tuple[int, int], fmpq_poly], transposed: bool) -> list[_Form]:
    """One form for each set of exactly proportional columns (rows, if `transposed`)."""
    lines: dict[int, dict[int, fmpq_poly]] = {}
    for (i, j), num in numerators.items():
        lines.setdefault(i if transposed else j, {})[j if transposed else i] = num
    forms: list[_Form] = []
    for index, line in lines.items():
        first = max(line, key=lambda k: line[k].degree())
        for form in forms:
            if form.numerators.keys() == line.keys():
                lead = form.numerators[first].leading_coefficient()
                ratio = line[first].leading_coefficient() / lead if lead else fmpq(0)
                if all(line[k] == ratio * form.numerators[k] for k in line):
                    form.weights[index] = ratio
                    break
        else:
            forms.append(_Form(den, line, {index: fmpq(1)}, transposed))
    return forms


Converter = Callable[[Iterable[fmpq]], Array]


def _chain_matrix(chain: list[Section], convert: Converter) -> Array:
    """The matrix A of sections in series. The last state of each drives the first state of the next."""
    zero, one = convert([fmpq(0), fmpq(1)])
    n, start = sum(section.polynomial.degree() for section in chain), 0
    A = np.where(np.eye(n, k=-1), one, zero)
    for section in chain:
        at = np.arange(start, start := start + section.polynomial.degree())
        A[at, at] = convert([rational(section.centre)])[0]
        A[at[0], at] = convert(section.first_row())
    return A


def _assembled(forms: list[_Form], chains: list[list[Section]], shape: tuple[int, int], convert: Converter) -> Array:
    """[[A, B], [C, 0]] for the forms side by side. A is block lower triangular, with one block for each section."""
    n, start = sum(form.den.degree() for form in forms), 0
    S = np.full((n + shape[0], n + shape[1]), convert([fmpq(0)])[0])
    for form, chain in zip(forms, chains, strict=True):
        at = np.arange(start, start := start + form.den.degree())
        target, at = (S.T, at[::-1]) if form.transposed else (S, at)
        target[np.ix_(at, at)] = _chain_matrix(chain, convert)
        target[at[0], [n + j for j in form.weights]] = convert(form.weights.values())
        for i, num in form.numerators.items():
            target[n + i, at] = convert(output_row(num, chain))
    return S
