"""Powers of two that take the units out of states and channels."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dgebal, dposv

Floats = NDArray[np.float64]


def power_of_two(sizes: Floats) -> Floats:
    """The nearest powers of two, and 1 for a size of 0."""
    return np.exp2(np.rint(np.log2(np.where(sizes > 0, sizes, 1.0))))


def state_scale(A: Floats, B: Floats, C: Floats, discrete: bool) -> Floats:
    """Powers of two `t` that balance A / t[:, None] * t, B / t[:, None] and C * t.

    Balancing A alone leaves the parts of a reducible A in whatever units they came. So first fit, in logarithms, one
    unit to each state and channel that brings every nonzero coupling near the typical rate of the system. That fit
    is linear, so it undoes any change of units exactly.
    """
    (n, m), size = B.shape, len(A) + B.shape[1] + len(C)
    if n == 0:
        return np.ones(0)
    links = np.zeros((size, size))
    links[:n, :n], links[:n, n : n + m], links[n + m :, :n] = abs(A - discrete * np.eye(n)), abs(B), abs(C)
    roots = np.sqrt(links[:n, :n])
    rates = (roots * roots.T).max(axis=1)
    level = np.log2(rates[rates > 1e-12 * rates.max()]).mean() if rates.any() else 0.0
    np.fill_diagonal(links, 0)
    rows, columns = links.nonzero()
    scale = np.exp2(np.rint(_fit(rows, columns, np.log2(links[rows, columns]) - level, size)[:n]))
    scale *= dgebal((A - discrete * np.eye(n)) / scale[:, None] * scale, scale=1, permute=0)[3]
    into, out = abs(B / scale[:, None]).max(initial=0), abs(C * scale).max(initial=0)
    return scale * power_of_two(np.sqrt(into) / np.sqrt(out)) if into and out else scale


def _fit(rows: NDArray[np.intp], columns: NDArray[np.intp], logs: Floats, size: int) -> Floats:
    """The x that makes logs + x[columns] - x[rows] small. Entries far below the rest, such as rounding noise, fade."""
    x, weights = np.zeros(size), np.ones(len(logs))
    for _ in range(6):
        laplacian = np.zeros((size, size))
        laplacian[rows, columns] = -weights
        laplacian += laplacian.T
        np.fill_diagonal(laplacian, 1e-9 - laplacian.sum(axis=1))
        pull = weights * logs
        step = dposv(laplacian, np.bincount(rows, pull, size) - np.bincount(columns, pull, size))[1]
        x += step
        logs = logs + step[columns] - step[rows]
        faded = (6 / np.maximum(-logs, 6)) ** 3
        if (abs(faded - weights) <= 0.3 * weights).all():
            break
        weights = faded
    return x


def channel_scale(sizes: Floats) -> Floats:
    """Powers of two `d` that bring the largest entry in each nonzero row of d[:, None] * sizes * d near 1.

    Where entries off the diagonal dominate, many `d` do that. The diagonal chooses among them, which makes the choice
    independent of units, unless it is so small that it may be rounding noise. Then the given units choose.
    """
    sizes = np.maximum(sizes, sizes.T)
    known, given = sizes.diagonal() > 0, 1 / power_of_two(np.sqrt(sizes.max(initial=0)))
    d = 1 / power_of_two(np.sqrt(sizes.diagonal()))
    coupled = (sizes * d * known).max(axis=1, initial=0)
    for start in (np.where(known, d, np.where(coupled > 0, 1 / power_of_two(coupled), given)), np.full(len(d), given)):
        d = start
        for _ in range(50):
            d, last = np.maximum(d / power_of_two(np.sqrt((d[:, None] * sizes * d).max(axis=1))), given / 256), d
            if (d == last).all():
                break
        if (d * sizes.diagonal() * d > 1e-6)[known].all():
            break
    return d


def pencil_scale(sizes: Floats) -> tuple[Floats, Floats]:
    """Powers of two that bring the nonzero entries of left[:, None] * sizes * right near 1, whatever their units."""
    rows, columns = sizes.nonzero()
    x = np.exp2(np.rint(_fit(rows, columns + len(sizes), np.log2(sizes[rows, columns]), sum(sizes.shape))))
    return 1 / x[: len(sizes)], x[len(sizes) :]
