"""Strict solutions of homogeneous inequalities, whatever their scale.

The unknowns are made orthonormal, the total trace is fixed, and the smallest eigenvalue is maximized. That problem is
always feasible and bounded, and the inequalities have a strict solution exactly when its value is positive.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..systems import Array
from .backends import SolverFailure, minimize
from .newton import maximize_last

CLARABEL_WORK = 2e4  # operations per step above which Newton steps on the stacks are faster


class Centre(NamedTuple):
    slack: float
    values: Array
    duals: list[Array]


def orthonormal(stacks: Sequence[Array]) -> Array:
    """A change of unknowns (columns) after which the stacks' terms are orthonormal. Idle directions are dropped."""
    rows = np.hstack([np.ascontiguousarray(stack).view(float).reshape(len(stack), -1) for stack in stacks])
    if not np.isfinite(rows).all():
        raise SolverFailure("the problem's data are not finite")
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    norms[norms == 0] = 1
    triangle = scipy.linalg.qr((rows / norms[:, None]).T, mode="raw", overwrite_a=True, check_finite=False)[1]
    _, sizes, directions = np.linalg.svd(triangle, full_matrices=False)
    kept = sizes > 1e-13 * sizes[0]
    return directions[kept].T / sizes[kept] / norms[:, None]


def changed(stack: Array, change: Array) -> Array:
    """A stack in the new unknowns."""
    flat = np.ascontiguousarray(stack).view(float).reshape(len(stack), -1)
    return (change.T @ flat).view(stack.dtype).reshape(-1, *stack.shape[1:])


def centre(
    stacks: Sequence[Array], solver: str | None, shares: Sequence[float] | None = None, accuracy: float = 0.05
) -> Centre:
    """Maximize the slack t subject to `stack >= share * t * I` for each stack, at a mean eigenvalue of 1."""
    stacks = [stack.real if stack.shape[-1] == 1 else stack for stack in stacks]
    shares = [1.0] * len(stacks) if shares is None else shares
    change = orthonormal(stacks)
    stacks = [changed(stack, change) for stack in stacks]
    sizes = [stack.shape[1] * stack.shape[2] for stack in stacks]
    trace = sum(np.einsum("ikjj->i", stack).real for stack in stacks) / np.float64(sum(sizes))
    if not trace @ trace > 1e-24:  # the identity is a dual solution
        return Centre(
            -1.0, np.zeros(len(change)), [np.zeros(stack.shape[1:]) + np.eye(stack.shape[2]) for stack in stacks]
        )
    unit = np.append(trace, 0.0)
    extended = [
        np.concatenate([stack, np.broadcast_to(-share * np.eye(stack.shape[2]), (1, *stack.shape[1:]))])
        for stack, share in zip(stacks, shares, strict=True)
    ]
    if solver is None and _work(stacks) > CLARABEL_WORK:
        x = trace / (trace @ trace)
        lowest = (np.linalg.eigvalsh(changed(stack, x[:, None])).min() for stack in stacks)
        slack = min((low - 0.3) / share if low < 0.5 else 0.0 for low, share in zip(lowest, shares, strict=True))
        z, duals = maximize_last(unit, extended, np.append(x, slack), 1 / np.dot(sizes, shares), accuracy, 1e-9)
    else:
        z, duals = minimize(-np.eye(1, len(unit), len(trace))[0], unit, extended, solver)
    return Centre(float(z[-1]), change @ z[:-1], duals)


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
