"""Products, inverses and rank decisions that keep exact zeros and do not depend on the units of rows and columns."""

from functools import lru_cache

import numpy as np

from ..numerics.modes import paths
from ..numerics.scaling import balancing_scale
from ..numerics.statespace import Array
from .expressions import ROUNDING

_REMEMBERED = 2000  # entries: the eliminations that are kept then take a few megabytes at most
_DIGITS = 6  # to which pivots' merits are compared, so that rounding breaks no tie
_RANK = 1e-10  # the relative singular value of a graph's Laplacian that counts as 0
_KEPT = 256  # eliminations; with `_REMEMBERED` this bounds their memory


class SingularLoop(ValueError):
    """A feedthrough loop has no unique solution. `signals` are the indices of those on it."""

    def __init__(self, signals: Array):
        super().__init__("the feedback loop is ill-posed: its direct feedthrough has no unique solution")
        self.signals = signals


def product(A: Array, B: Array, plus: Array | float = 0.0) -> Array:
    """A B + plus, with zeros where the terms cancel to rounding."""
    total = A @ B + plus
    return np.where(abs(total) <= ROUNDING * (abs(A) @ abs(B)), 0.0, total)


def loop_inverse(L: Array) -> Array:
    """The inverse of I - L, by substitution from one strongly connected set of signals to the next."""
    inverse = np.eye(len(L))
    if not L.any():
        return inverse
    depends = paths(L)
    done = np.zeros(len(L), bool)
    for i in np.argsort(depends.sum(axis=1)):
        if done[i]:
            continue
        cycle = np.flatnonzero(depends[i] & depends[:, i])
        drive = product(L[cycle][:, done], inverse[done], inverse[cycle])
        gain = L[np.ix_(cycle, cycle)]
        inverse[cycle] = product(_cycle_inverse(gain, cycle), drive) if gain.any() else drive
        done[cycle] = True
    return inverse


def _cycle_inverse(gain: Array, signals: Array) -> Array:
    scale = balancing_scale(gain)
    eye, balanced = np.eye(len(gain)), gain / scale[:, None] * scale
    try:
        inverse = np.linalg.inv(eye - balanced)
        # The spectral radius tells how large a relative change of the entries can make the matrix singular.
        singular = abs(np.linalg.eigvals(abs(inverse) @ (eye + abs(balanced)))).max() * ROUNDING > 1
    except np.linalg.LinAlgError:
        singular = True
    if singular:
        raise SingularLoop(signals)
    return inverse * scale[:, None] / scale


def row_basis(X: Array) -> tuple[Array, Array]:
    """Independent rows of X, and the V with X = V X[rows] to rounding.

    This is Gaussian elimination with complete pivoting, in which an entry counts as zero only if it is rounding error
    of the terms that formed it. A small entry that is no such difference is never dropped.
    """
    live = np.flatnonzero(X.any(axis=1))
    if len(live) <= 1:
        return live, np.eye(len(X))[:, live]
    R = X[live][:, X.any(axis=0)]
    eliminate = _eliminated if R.size <= _REMEMBERED else _eliminated.__wrapped__
    pivots, V = eliminate(R.astype(float).tobytes(), len(R))
    return live[pivots], np.eye(len(X))[:, live] @ V


@lru_cache(maxsize=_KEPT)
def _eliminated(entries: bytes, rows: int) -> tuple[Array, Array]:
    """`row_basis` without zero rows and columns. A reduction meets the same small matrices again and again."""
    R = np.frombuffer(entries).reshape(rows, -1)
    offsets, sizes = _units(R), abs(R)
    pivots, multipliers = [], []
    while R.any():
        with np.errstate(divide="ignore"):
            merit = np.round(np.log(abs(R)) - offsets, _DIGITS)
        i, j = np.unravel_index(merit.argmax(), R.shape)
        column = R[:, j] / R[i, j]
        update = np.outer(column, R[i])
        R, sizes = R - update, sizes + abs(update)
        R[abs(R) <= ROUNDING * sizes] = 0
        pivots.append(i)
        multipliers.append(column)
    V = np.column_stack(multipliers)
    for k in range(len(pivots) - 2, -1, -1):
        V[:, k] = product(-V[:, k + 1 :], V[pivots[k + 1 :], k], V[:, k])
    return np.array(pivots), V


def _units(X: Array) -> Array:
    """The sum of a row's and a column's offset that fits log |X| best. A change of units moves it along exactly."""
    if X.shape[1] == 1:
        return np.log(abs(X))
    present = X != 0
    logs, shares = np.log(np.where(present, abs(X), 1)), present / present.sum(axis=0)
    laplacian = np.diag(present.sum(axis=1)) - shares @ present.T
    rows = np.linalg.lstsq(laplacian, logs.sum(axis=1) - shares @ logs.sum(axis=0), rcond=_RANK)[0]
    return rows[:, None] + ((logs - rows[:, None]) * shares).sum(axis=0)
