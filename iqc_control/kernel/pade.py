"""Constant delays as states and parameters: Padé approximations in continuous time, and shift registers for steps.

The ladder of `dead_times` with S = 1 is the Padé approximation Q(-sτ) / Q(sτ) of an even order n, and τ enters it only
as the factor 1 / τ on each state's motion. With Q(0) = 1 its group delay is τ less the share
(n! / (2n)!)² (ωτ)^(2n) / |Q(jωτ)|², where |Q| >= 1. So its lag lies between 0 and ωτ, and falls short of ωτ by at most
(n! / (2n)!)² (ωτ)^(2n + 1) / (2n + 1). Order 0 is no delay at all.

Source: Lam, "Convergence of a class of Padé approximations for delay systems" (1990).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .arrays import Array, Matrices
from .boxes import halved
from .interconnection import AnyLoop, Interconnection
from .rounding import FEW_ROUNDINGS, LIBRARY_ERROR
from .sets.base import OperatorSet, is_ours
from .sets.linear import DelaySet, ParameterSet

MOST_ORDER = 60  # of an approximation or a register


def delays(block: OperatorSet, dt: float) -> tuple[float, float] | None:
    """The shortest and the longest of one of the toolbox's constant delays."""
    constant = isinstance(block, DelaySet) and is_ours(type(block)) and not block.rate
    return (block.min, block.facts.longest(dt)) if constant else None  # type: ignore[attr-defined]


def narrowed(blocks: Sequence[Any], port: int, dt: float) -> list[tuple[Any, ...]]:
    """As `halved`, but also for a range of constant delays."""
    if not 0 <= port < len(blocks) or (ends := delays(blocks[port], dt)) is None:
        return halved(blocks, port)
    low, high = ends
    if not low < high or (dt and low % 1):
        raise ValueError("only a range of delays can be cut")
    middle = (low + high) // 2 if dt else low / 2 + high / 2
    pair = replace(blocks[port], max=middle), replace(blocks[port], min=middle + bool(dt))
    return [(*blocks[:port], half, *blocks[port + 1 :]) for half in pair]


def shortfall(order: int, lags: Array) -> Array:
    """A bound on the distance of the approximation from exp(-j lag), for lags up to these."""
    power = 2 * order + 1
    root = ((math.factorial(order) / math.factorial(2 * order)) ** 2 / power) ** (1 / power) * (1 + LIBRARY_ERROR)
    return np.minimum(np.minimum(root * lags, 2) ** power, 2)


def approximated(loop: AnyLoop, blocks: Sequence[OperatorSet], orders: Sequence[int]) -> AnyLoop:
    """The loop of these sets, with each delay's input v passed through its approximation. No entry is rounded.

    With those ports at their centre 1 it approximates the loop. The new states and the parameters 1 / τ come last.
    """
    G, dt, n, sets = loop.ordered, loop.time.dt, len(loop.plant.A), list(blocks)
    S = np.block([[G.A, G.B], [G.C, G.D]])  # from (states, inputs) to (their motion, outputs); more are appended
    motions, states, outputs, inputs = (list(range(n)), list(range(n)), list[int](), list[int]())
    for block, port, order in zip(blocks, loop.ports, orders, strict=True):
        if not order:
            continue
        low, high = delays(block, dt) or (0, 0)
        if not (0 < order <= MOST_ORDER and low > 0 and (low == high == order if dt else order % 2 == 0)):
            raise ValueError("a register has its delay's steps, and an approximation an even order and no delay of 0")
        size, v, k, (rows, columns) = order * block.nv, n + np.r_[port.v], np.arange(1, order + 1), S.shape
        new, each = size * (1 if dt else 2), np.eye(block.nv)
        S, x = np.pad(S, (0, new)), slice(columns, columns + size)
        if dt:
            S[rows : rows + block.nv], S[v] = S[v], 0
            S[rows:, x], S[v, x] = np.eye(size, k=-block.nv), np.kron(k == order, each)
        else:  # the signals p_k of the ladder, with u = b put in
            even, later = k % 2 == 0, k > k[:, None]
            S[rows + size :] = np.kron(2.0 * even[:, None], each) @ S[v]
            S[rows + size :, x] = np.kron(np.where(even[:, None], -1.0 * (even | ~later), even & later), each)
            S[rows : rows + size, columns + size :] = np.kron(np.diag(4 * k - 2), each)
            S[v, x] = np.kron(-1.0 * even, each)
            sets.append(ParameterSet((1 - FEW_ROUNDINGS) / high, (1 + FEW_ROUNDINGS) / low, size=size))
            outputs, inputs = [*outputs, *range(rows + size, rows + new)], [*inputs, *range(x.stop, columns + new)]
        motions, states = [*motions, *range(rows, rows + size)], [*states, *range(columns, x.stop)]
    outputs = [*range(n, n + loop.nv), *outputs, *range(n + loop.nv, n + len(G.D))]
    inputs = [*range(n, n + loop.nw), *inputs, *range(n + loop.nw, n + G.D.shape[1])]
    A, B, C, D = (S[np.ix_(rows, columns)] for rows in (motions, outputs) for columns in (states, inputs))
    return Interconnection(Matrices(A, B, C, D, G.dt), tuple(sets), 1)
