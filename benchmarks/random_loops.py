"""Seeded random loops of every kind, for the soak test and the benchmarks."""

import copy
import math
from typing import NamedTuple

import control as ct
import numpy as np
import scipy.linalg

import iqc_control as iqc

PLANTS = ("plain", "stiff", "lightly damped", "non-minimal", "nearly unstable", "badly scaled", "no states")


def blocks(rng, dt):
    """One maker for each kind of block. It returns the block, and a bound on its distance from its centre."""
    lo, width, size = rng.choice([0, -1, rng.normal()]), math.exp(rng.normal()), int(rng.choice([1, 1, 1, 2]))
    hi, shape = lo + width, tuple(rng.integers(1, 3, 2))
    reach = max(abs(lo), abs(hi)) if lo <= 0 <= hi else width
    delay = int(rng.choice([1, 2, 5, 30])) if dt else math.exp(rng.normal(-1))
    varying = 1 + math.sqrt(delay + 1) if dt else math.inf
    vertices = rng.normal(size=(3, *shape))
    hull = np.linalg.norm(vertices - vertices.mean(axis=0), 2, axis=(1, 2)).max()
    return {
        "Sector": lambda: (iqc.Sector(lo, hi, size=size, varying=rng.random() < 0.5), reach),
        "unbounded Sector": lambda: (iqc.Sector(lo, math.inf), math.inf),
        "SlopeRestricted": lambda: (
            iqc.SlopeRestricted(lo, hi, odd=rng.random() < 0.5, size=size, repeated=rng.random() < 0.5),
            reach,
        ),
        "Gradient": lambda: (iqc.Gradient(abs(lo), abs(lo) + width, size=size), width),
        "Saturation": lambda: (iqc.Saturation(width), 1),
        "Deadzone": lambda: (iqc.Deadzone(width), 1),
        "RateLimit": lambda: (iqc.RateLimit(width, math.exp(rng.normal())), math.sqrt(2)),
        "Parameter": lambda: (iqc.Parameter(lo, hi, size=size), width / 2),
        "slow Parameter": lambda: (iqc.Parameter(lo, hi, rate=width / 10), width / 2),
        "fast Parameter": lambda: (iqc.Parameter(lo, hi, size=size, rate=math.inf), width / 2),
        "Periodic": lambda: (iqc.Periodic(lo, hi, int(rng.integers(2, 5))), width / 2),
        "Polytope": lambda: (iqc.Polytope(vertices, rate=rng.choice([0, math.inf])), hull),
        "Dynamics": lambda: (iqc.Dynamics(width, shape=shape), width),
        "NormBounded": lambda: (iqc.NormBounded(width, shape=shape), width),
        "Delay": lambda: (iqc.Delay(delay, size=size), 2),
        "slow Delay": lambda: (iqc.Delay(delay, rate=1 if dt else 0.3), varying if dt else 2.2),
        "fast Delay": lambda: (iqc.Delay(delay, rate=math.inf), varying),
        "Constraint": lambda: (iqc.Constraint(iqc.Multiplier(np.diag([width**2, -1]), 1)), width),
        "limited Parameter": lambda: (iqc.Parameter(lo, hi, limits=(lo - width * rng.random(), math.inf)), width / 2),
        "Delay range": lambda: (iqc.Delay(2 * delay, min=delay, size=size), 2),
        "dead time": lambda: (iqc.Delay(delay, min=delay, size=size), 2),
        "slow Delay range": lambda: (iqc.Delay(2 * delay, min=delay, rate=1 if dt else 0.3), varying if dt else 2.2),
        "SampleHold": lambda: (iqc.Delay(delay, rate=math.inf) if dt else iqc.SampleHold(delay, size=size), varying),
    }


VARIANTS = ("limited Parameter", "Delay range", "dead time", "slow Delay range", "SampleHold", "again")
"""Kinds that a soak adds to those of `BLOCKS`. "again" is a second use of the block before it."""

BLOCKS = tuple(name for name in blocks(np.random.default_rng(0), 0) if name not in VARIANTS)


def stable_plant(rng, kind, states, outputs, inputs, dt):
    """(A, B, C, D) of a stable system. A discrete one is the bilinear image of a continuous one."""
    n = 0 if kind == "no states" else states
    sizes = 10 ** rng.uniform(*((-3, 3) if kind == "stiff" else (-0.7, 0.7)), (n + 1) // 2)
    damping = 10 ** rng.uniform(*((-3, -1.5) if kind == "lightly damped" else (-0.7, 0.5)), len(sizes))
    if kind == "nearly unstable":
        damping[0] = 10 ** rng.uniform(-6, -4)
    modes = [size * np.array([[-2 * zeta, -1], [1, 0]]) for size, zeta in zip(sizes, damping, strict=True)]
    A = scipy.linalg.block_diag(np.zeros((0, 0)), *modes)[:n, :n]
    B, C = rng.normal(size=(n, inputs)) * np.repeat(sizes, 2)[:n, None], rng.normal(size=(outputs, n))
    D = rng.normal(size=(outputs, inputs)) * (n == 0 or rng.random() < 0.25)
    if kind == "non-minimal" and n > 2:
        B[:2], C[:, 4:] = 0, 0
    if kind != "stiff":
        T = np.linalg.qr(rng.normal(size=(n, n)))[0]
        A, B, C = T.T @ A @ T, T.T @ B, C @ T
    if dt:
        inverse = np.linalg.inv(np.eye(n) - A)
        A, B, C = 2 * inverse - np.eye(n), 2 * inverse @ B, C @ inverse
    return A, B, C, D


def norm(A, B, C, D, dt):
    return ct.linfnorm(ct.ss(A, B, C, D, dt))[0] if len(A) else np.linalg.norm(D, 2)


class Drawn(NamedTuple):
    loop: iqc.Feedback
    small_gain: float
    """The loop gain by the small-gain test: below 1, every member is stable."""


def random_loop(rng, names, kind, states, dt, size, performance=1, sparse=False):
    """A loop with these blocks. Closed around their centres it is a random stable plant, of loop gain `size`.

    With `sparse`, its only feedthrough is from some entries of w to e.
    """
    drawn = []
    for name in names:
        if name == "again":
            block, reach = drawn.pop()
            shared = copy.copy(block)
            vars(shared)["name"] = block.name or f"shared {len(drawn)}"
            drawn += [(shared, reach)] * 2
        else:
            drawn.append(blocks(rng, dt)[name]())
    delta, reaches = zip(*drawn, strict=True)
    nv, nw = sum(block.nv for block in delta), sum(block.nw for block in delta)
    A, B, C, D = stable_plant(rng, kind, states, nv + performance, nw + performance, dt)
    if sparse and len(A):
        D[:] = 0
        D[nv:, :nw] = rng.normal(size=(performance, nw)) * (rng.random(nw) < 0.5)
    rows = np.repeat([reach if reach < math.inf else 1 for reach in reaches], [block.nv for block in delta])
    factor = size / norm(A, B[:, :nw], C[:nv], D[:nv, :nw], dt) / rows
    C[:nv], D[:nv] = C[:nv] * factor[:, None], D[:nv] * factor[:, None]
    centre = scipy.linalg.block_diag(*(block.centre for block in delta), np.zeros((performance, performance)))
    CD = np.linalg.solve(np.eye(len(D)) + D @ centre, np.hstack([C, D]))
    AB = np.hstack([A, B]) - B @ centre @ CD
    (A, B), (C, D) = (np.hsplit(M, [len(A)]) for M in (AB, CD))
    if kind == "badly scaled":
        states = 10 ** rng.uniform(-6, 6, len(A))
        units = 10 ** rng.uniform(-6, 6, len(delta) + 1)
        ins = np.repeat(units, [block.nw for block in delta] + [performance])
        outs = np.repeat(units, [block.nv for block in delta] + [performance])[:, None]
        A, B, C, D = A * states / states[:, None], B * ins / states[:, None], C * states / outs, D * ins / outs
    return Drawn(iqc.Feedback(ct.ss(A, B, C, D, dt), delta), size if max(reaches) < math.inf else math.inf)
