"""State-space matrices for a transfer matrix, from companion forms that hold its coefficients exactly."""

import warnings
from collections.abc import Iterable

import numpy as np
import scipy.linalg

from .limits import within
from .scaling import Floats, state_scale
from .shared_poles import without_copies

Entries = dict[tuple[int, int], tuple[Floats, Floats]]
"""The numerator and the monic denominator of each nonzero entry, highest power first."""

Part = tuple[Floats, Floats, Floats]

_ROUNDING = 8 * np.finfo(float).eps
_NOISE = 1e-13


def state_space(entries: Entries, shape: tuple[int, int], discrete: bool) -> tuple[Floats, Floats, Floats, Floats]:
    """Balanced A, B, C, D of a proper transfer matrix."""
    D = np.zeros(shape)
    groups: list[tuple[Floats, Floats, Floats]] = []  # a denominator, the numerators over it, and where it stands
    for (i, j), (num, den) in (entries if discrete else _with_common_integrators(entries)).items():
        num = np.concatenate([np.zeros(len(den) - len(num)), num])
        D[i, j] = num[0]
        if len(den) > 1:
            group = next((group for group in groups if _equal(group[0], den)), None)
            if group is None:
                groups.append(group := (den, np.zeros((*shape, len(den) - 1)), np.zeros(shape)))
            group[1][i, j], group[2][i, j] = num[1:] - num[0] * den[1:], 1
    forms = [_shared(den, numerators) for den, numerators, _ in groups]
    parts = [part for form in forms for part in form]
    within("states", sum(len(part[0]) for part in parts))
    A = scipy.linalg.block_diag(np.zeros((0, 0)), *(part[0] for part in parts))
    B = np.vstack([np.zeros((0, shape[1])), *(part[1] for part in parts)])
    C = np.hstack([np.zeros((shape[0], 0)), *(part[2] for part in parts)])
    A, B, C = _balanced(A, B, C, discrete)
    if len(parts) > 1:
        written = [(den, where, len(form)) for (den, _, where), form in zip(groups, forms, strict=True)]
        A, B, C = _balanced(*without_copies(A, B, C, written, discrete), discrete)
    return A, B, C, D


def _with_common_integrators(entries: Entries) -> Entries:
    """Put poles at 0 that rounding has moved off it, differently in different entries, back at 0.

    That is how a state-space model with an integrator comes out of a conversion to a transfer matrix. A double one
    comes out as a pair so far from 0 that it may as well be a slow mode of the plant, so that pair stays.
    """
    if len(entries) < 2:
        return entries

    def several(keys: Iterable[tuple[int, int]]) -> bool:
        return len({entries[key][1].tobytes() for key in keys}) > 1

    exact = {key: _integrating(den) for key, (_, den) in entries.items()}
    integrating = [key for key, den in exact.items() if den[-1] == 0]
    pairs = [key for key, den in exact.items() if den[-1] != 0 and _negligible(den, 2, 1e-12)]
    if pairs and several(pairs + integrating):
        warnings.warn(
            f"entry {list(pairs[0])} of a transfer matrix has two poles within 1e-6 of 0, relative to its others, and "
            "they are kept as they are; if they are a rounded double integrator, give the model as a StateSpace",
            stacklevel=2,
        )
    return {key: (num, exact[key]) for key, (num, _) in entries.items()} if several(integrating) else entries


def _integrating(den: Floats) -> Floats:
    """The denominator with its slowest nonzero root at 0, if that is rounding noise beside the next."""
    rest = np.trim_zeros(den, "b")
    return np.pad(rest[:-1], (0, len(den) - len(rest) + 1)) if _negligible(rest, 1, _NOISE) else den


def _negligible(den: Floats, k: int, level: float) -> bool:
    """Whether the last k coefficients are below this level, on the scale of the other roots."""
    sizes = np.sort(abs(np.roots(den)))
    return k < len(sizes) and bool((abs(den[-k:]) < level * abs(den[-k - 1]) * sizes[k] ** np.arange(1, k + 1)).all())


def _balanced(A: Floats, B: Floats, C: Floats, discrete: bool) -> Part:
    scale = state_scale(A, B, C, discrete)
    return A / scale[:, None] * scale, B / scale[:, None], C * scale


def _equal(a: Floats, b: Floats) -> bool:
    return a.shape == b.shape and bool((abs(a - b) <= _ROUNDING * abs(a)).all())


def _shared(den: Floats, numerators: Floats) -> list[Part]:
    """Companion forms for numerators over one denominator: by columns or by rows, whichever takes fewer."""
    A = np.eye(len(den) - 1, k=-1)
    A[0] = 0 - den[1:]
    by_columns, by_rows = _forms(A, numerators.transpose(1, 0, 2)), _forms(A, numerators)
    return by_columns if len(by_columns) <= len(by_rows) else [(A.T, C.T, B.T) for A, B, C in by_rows]


def _forms(A: Floats, columns: Floats) -> list[Part]:
    """One controller form for each set of proportional columns, and at least one."""
    forms: list[Part] = []
    for j, column in enumerate(columns):
        if not column.any():
            continue
        for _, B, C in forms:
            largest = abs(C).argmax()
            ratio = column.flat[largest] / C.flat[largest]
            if _equal(column, ratio * C):
                B[0, j] = ratio
                break
        else:
            forms.append((A, np.zeros((len(A), len(columns))), column))
            forms[-1][1][0, j] = 1
    return forms or [(A, np.zeros((len(A), len(columns))), columns[0])]
