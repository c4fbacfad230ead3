"""Removal of the spare copies of unstable and boundary poles that realizing a transfer matrix in parts creates.

Ranks are decided without reference to units. A few randomly rounded versions of the data go through the same
elimination as the data, and a number counts as zero when it is not clearly larger than its spread among them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from .limits import within
from .scaling import Floats

_ROUNDING = 2e-15
_CLEARLY = 100


def without_copies(
    A: Floats, B: Floats, C: Floats, written: list[tuple[Floats, Floats, int]], discrete: bool
) -> tuple[Floats, Floats, Floats]:
    """The system without hidden modes at such poles, as far as the user did not write them.

    `written` lists each denominator, the entries that have it, and how many times it was realized. Entries that are
    linked by rows and columns keep a pole at least as often as any one of their denominators has it.
    """
    random = np.random.default_rng(0)
    (n, m), p = B.shape, len(C)

    def rounded(values: Any) -> NDArray[Any]:
        noise = _ROUNDING * random.standard_normal((4, *np.shape(values)))
        noise[0] = 0
        return values * (1 + noise)

    S = rounded(np.block([[A, B], [C, np.zeros((p, m))]]))
    removed: list[tuple[complex, list[int]]] = []
    for pole in dict.fromkeys(pole for den, _, _ in written for pole in _critical_poles(den, discrete)):
        orders = [_multiplicity(den, pole) for den, _, _ in written]
        spare = sum(order * count for order, (_, _, count) in zip(orders, written, strict=True))
        spare -= _kept(np.tensordot(orders, [where for _, where, _ in written], 1))
        spare -= sum(abs(other - pole) <= 1e-6 * abs(pole) and np.dot(orders, at) > 0 for other, at in removed)
        if spare > 0:
            within("states in a transfer matrix whose entries share unstable poles (use a StateSpace)", n, 400)
        for _ in ("unobservable", "uncontrollable"):
            while spare > 0 and (mode := _hidden_mode(S[:, :, :n], rounded(pole))) is not None:
                S, n = _without(S, mode), n - (2 if pole.imag else 1)
                spare -= 1
                removed.append((pole, orders))
            S = S.transpose(0, 2, 1)
    return S[0, :n, :n], S[0, :n, n:], S[0, n:, :n]


def _kept(orders: Floats) -> int:
    """The sum, over the sets of linked entries, of the largest order of the pole."""
    present = (orders > 0).astype(int)
    count, labels = connected_components(present @ present.T)
    return int(sum(orders[labels == label].max() for label in range(count)))


def _critical_poles(den: Floats, discrete: bool) -> Iterator[complex]:
    """The roots in the upper half plane that are not clearly stable. A multiple root comes once, to full accuracy."""
    roots = np.roots(den)
    while len(roots):
        outside = abs(roots) - 1 if discrete else roots.real / np.maximum(abs(roots), 1e-300)
        if outside.max() < -1e-6:
            return
        roots = roots[np.argsort(abs(roots - roots[outside.argmax()]))]
        for order in range(min(len(roots), 8), 0, -1):
            pole = _polished(np.polyder(den, order - 1), roots[:order].mean())
            close = abs(roots[:order] - pole).max() <= abs(roots[order:] - pole).min(initial=np.inf)
            if close and _multiplicity(den, pole) >= order:
                break
        roots = roots[order:]
        if abs(pole.imag) <= 1e-12 * abs(pole):
            yield pole.real
        elif pole.imag > 0:
            yield pole


def _polished(polynomial: Floats, root: complex) -> complex:
    """A simple root after the Newton steps that are small enough to trust."""
    for _ in range(2):
        value, slope = np.polyval(polynomial, root), np.polyval(np.polyder(polynomial), root)
        if abs(value) < 1e-3 * abs(slope * root):
            root = root - complex(value / slope)
    return root


def _multiplicity(polynomial: Floats, point: complex) -> int:
    """How many derivatives, the polynomial itself included, vanish at the point to rounding."""
    order, powers = 0, np.arange(len(polynomial))[::-1]
    terms = polynomial * point ** (powers - powers[0] * (abs(point) > 1)).astype(float)
    while terms.any() and abs(terms.sum()) <= _CLEARLY * _ROUNDING * abs(terms).sum():
        terms, order = terms * (powers - order) / len(powers), order + 1
    return order if point else len(polynomial) - len(np.trim_zeros(polynomial, "b"))


def _flushed(versions: NDArray[Any]) -> NDArray[Any]:
    return versions * (abs(versions[0]) > _CLEARLY * abs(versions[1:] - versions[0]).max(axis=0))


def _hidden_mode(AC: Floats, pole: NDArray[Any]) -> NDArray[Any] | None:
    """An x with A x = pole x and C x = 0, by Gaussian elimination with complete pivoting."""
    n = AC.shape[2]
    M = _flushed(AC - pole[:, None, None] * np.eye(AC.shape[1], n))
    pivots = []
    while M[0].any():
        i, j = np.unravel_index(abs(M[0]).argmax(), M[0].shape)
        row = M[:, i] / M[:, i, j, None]
        pivots.append((j, row))
        touched = M[0, :, j].nonzero()[0]
        M[:, touched] = _flushed(M[:, touched] - M[:, touched, j, None] * row[:, None])
        M[:, i] = M[:, :, j] = 0
    free = set(range(n)) - {j for j, _ in pivots}
    if not free:
        return None
    x = np.zeros((len(M), n), M.dtype)
    x[:, max(free)] = 1
    for j, row in reversed(pivots):
        x[:, j] = _flushed(-(row * x).sum(axis=1))
    return x


def _without(S: Floats, mode: NDArray[Any]) -> Floats:
    """[[A, B], [C, 0]] after an unobservable mode has absorbed the state, or the two, in which it is largest."""
    mode = np.pad(mode, ((0, 0), (0, S.shape[1] - mode.shape[1])))
    directions = [mode.real, mode.imag] if np.iscomplexobj(mode) else [mode]
    while directions:
        direction = directions.pop()
        k = abs(direction[0]).argmax()
        direction = direction / direction[:, k, None]
        S = np.delete(np.delete(S - direction[:, :, None] * S[:, None, k], k, axis=1), k, axis=2)
        directions = [np.delete(other - direction * other[:, k, None], k, axis=1) for other in directions]
    return _flushed(S)
