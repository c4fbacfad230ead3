"""Strict solutions of homogeneous inequalities, whatever their scale.

The unknowns are made orthonormal, the total trace is fixed, and the smallest eigenvalue is maximized. That problem is
always feasible and bounded, and the inequalities have a strict solution exactly when its value is positive.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dgeqp3, dtrtri

from ..numerics.statespace import Array
from .backends import SolverFailure, minimize
from .interior_point import maximize_last

REACH = 50.0
CLARABEL_WORK = 5e4  # operations per step above which Newton steps on the stacks are faster


class Centre(NamedTuple):
    slack: float
    values: Array
    duals: list[Array]


def orthonormal(stacks: Sequence[Array], resolution: float = 1e-13) -> Array:
    """A change of unknowns (columns) after which the stacks' terms are orthonormal.

    Unknowns whose effect others can match to within `resolution` are dropped.
    """
    rows = np.hstack([np.ascontiguousarray(stack).view(float).reshape(len(stack), -1) for stack in stacks])
    if not np.isfinite(rows).all():
        raise SolverFailure("the problem's data are not finite")
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    norms[norms == 0] = 1
    columns = (rows / norms[:, None]).T
    if columns.size > 1e5:  # pivoting is slow, so shrink a tall matrix first
        columns = scipy.linalg.qr(columns, mode="raw", overwrite_a=True, check_finite=False)[1]
    triangle, order = dgeqp3(columns, lwork=64 * len(rows) + 64, overwrite_a=True)[:2]
    sizes = abs(triangle.diagonal())
    rank = int((sizes > resolution * sizes[0]).sum())
    change = np.zeros((len(rows), rank))
    if rank:
        change[order[:rank] - 1] = np.triu(dtrtri(triangle[:rank, :rank])[0])
    return change / norms[:, None]


def changed(stack: Array, change: Array) -> Array:
    """A stack in the new unknowns."""
    flat = np.ascontiguousarray(stack).view(float).reshape(len(stack), -1)
    return (change.T @ flat).view(stack.dtype).reshape(-1, *stack.shape[1:])


def centre(
    stacks: Sequence[Array],
    solver: str | None,
    shares: Sequence[float] | None = None,
    accuracy: float = 0.05,
    resolution: float = 1e-13,
) -> Centre:
    """Maximize the slack t subject to `stack >= share * t * I` for each stack, at a mean eigenvalue of 1."""
    shares = [1.0] * len(stacks) if shares is None else shares
    change = orthonormal(stacks, resolution)
    stacks = [changed(stack, change) for stack in stacks]
    trace, sizes = _mean_eigenvalue(stacks), [stack.shape[1] * stack.shape[2] for stack in stacks]
    eyes = [np.zeros(stack.shape[1:]) + np.eye(stack.shape[2]) for stack in stacks]
    if not trace @ trace > 1e-24:  # the identity is a dual solution
        return Centre(-1.0, np.zeros(len(change)), eyes)

    def start() -> Array:
        """The point nearest to identities, where a stack with a small share counts for more."""
        flats = [stack.view(float).reshape(len(stack), -1) for stack in stacks]
        gram = np.eye(len(trace)) + sum(
            (1 / share - 1) * flat @ flat.T for flat, share in zip(flats, shares, strict=True) if share != 1
        )
        wanted = sum(np.einsum("ikjj->i", stack).real / share for stack, share in zip(stacks, shares, strict=True))
        x, along = np.linalg.solve(gram, np.stack([wanted / 2, trace], axis=1)).T
        x = x + along * (1 - trace @ x) / (trace @ along)
        lowest = (np.linalg.eigvalsh(changed(stack, x[:, None])).min() for stack in stacks)
        return np.append(
            x, min((low - abs(low) / 2 - 0.3 * share) / share for low, share in zip(lowest, shares, strict=True))
        )

    pulls = [eye * share for eye, share in zip(eyes, shares, strict=True)]
    z, duals = _maximize(stacks, pulls, trace, start, 1 / np.dot(sizes, shares), accuracy, solver)
    return Centre(float(z[-1]), change @ z[:-1], duals)


def stretch(
    stacks: Sequence[Array], pull: Array, known: Array, solver: str | None, accuracy: float, resolution: float
) -> tuple[Centre, float]:
    """Maximize t subject to `stacks[0] >= (t - 1) * pull` and the other stacks, with the last unknown 1.

    `known` is a strict solution for t = 1. The total trace may grow to `REACH` times its value there, a bound that also
    makes the identity a dual solution. Also returns about how much that bound costs, relative to t.
    """
    known, last = known / known[-1], np.eye(1, len(known), len(known) - 1)[0]
    given = [stacks[0].copy(), *stacks[1:]]
    given[0][-1] += pull
    order = sum(stack.shape[1] * stack.shape[2] for stack in given)
    trace = _mean_eigenvalue(given)
    size = trace @ known
    given = [*(stack / size for stack in given), order * (REACH * last - trace / size)[:, None, None, None]]
    change = orthonormal([*given[:-1], last[:, None, None, None]], resolution)
    framed = [changed(stack, change) for stack in given]
    scale = np.einsum("kii->", pull).real
    pulls = [pull / scale] + [np.zeros(stack.shape[1:]) for stack in framed[1:]]

    def start() -> Array:
        # The new unknowns are the inner products with the orthonormal terms.
        parts = zip(given[:-1], framed, strict=False)
        x = sum((new.reshape(len(new), -1).conj() @ changed(old, known[:, None]).ravel()).real for old, new in parts)
        return np.append(x + change[-1], -REACH * order)

    z, duals = _maximize(framed, pulls, change[-1], start, 1.0, accuracy, solver)
    return Centre(float(z[-1] * size / scale), change @ z[:-1], duals), duals[-1].real.item() * order * REACH / abs(
        z[-1]
    )


def _mean_eigenvalue(stacks: Sequence[Array]) -> Array:
    total = sum(np.einsum("ikjj->i", stack).real for stack in stacks)
    return np.asarray(total) / sum(stack.shape[1] * stack.shape[2] for stack in stacks)


def _maximize(
    stacks: Sequence[Array],
    pulls: Sequence[Array],
    unit: Array,
    start: Callable[[], Array],
    dual: float,
    accuracy: float,
    solver: str | None,
) -> tuple[Array, list[Array]]:
    """Maximize t subject to `stack >= t * pull` and `unit @ x == 1`. Returns (x, t) and the duals."""
    extended = [np.concatenate([stack, -pull[None]]) for stack, pull in zip(stacks, pulls, strict=True)]
    extended = [stack.real if stack.shape[-1] == 1 else stack for stack in extended]
    unit = np.append(unit, 0.0)
    if solver is None and _work(stacks) > CLARABEL_WORK:
        return maximize_last(unit, extended, start(), dual, accuracy)
    return minimize(-np.eye(1, len(unit), len(unit) - 1)[0], unit, extended, solver)


def _work(stacks: Sequence[Array]) -> float:
    """About how many operations one step of Clarabel takes."""
    total = 0.0
    for stack in stacks:
        count, copies, n, _ = stack.shape
        order = n * (2 if np.iscomplexobj(stack) else 1)
        entries = order * (order + 1) / 2
        total += copies * (entries * (entries + count) ** 2 + 2000 * (n > 1))
    return total


def whitener(M: Array, floor: float = 0.0) -> Array:
    """W with W* M W = I, for a stack of positive definite matrices, computed on their unit-diagonal scalings."""
    scale = 1 / np.sqrt(np.maximum(np.einsum("...jj->...j", M).real, 1e-300))
    values, vectors = np.linalg.eigh(M * scale[..., None] * scale[..., None, :])
    return scale[..., None] * vectors / np.sqrt(np.maximum(values, max(floor, 1e-15)))[..., None, :]
