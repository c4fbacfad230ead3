"""How format-1-subclasses.json.xz was made. It runs on release 0.1.0 only, with tests/ on the path."""

import sys
from itertools import product
from math import inf

import control as ct
import numpy as np
from make_format_1 import CASES, ask, keep, plant
from saved_blocks import BARE, RESTATED, Coupled

import iqc_control as iqc

CASES.clear()
s = ct.tf("s")


def in_units(G, nv):
    """The same loop with another unit on the first channel, for a diagonal block."""
    unit = np.diag([64.0 if nv > 1 else 1.0] + [1.0] * nv)
    return ct.ss(G.A, G.B @ np.linalg.inv(unit), unit @ G.C, unit @ G.D @ np.linalg.inv(unit), G.dt)


for dt, (style, OWN) in product((0, 0.1), {"restated": RESTATED, "bare": BARE}.items()):
    clock = f"{'discrete' if dt else 'continuous'} {style}"
    basis = iqc.Basis([0.3], lags=1) if dt else iqc.Basis([-3])
    fixed = {"basis": basis, "tol": 0.05}
    for kind, delta in {
        "parameter twice": [OWN["Parameter"](-0.5, 0.5, size=2)],
        "parameters with one name": [OWN["Parameter"](-0.5, 0.5, name="same")] * 2,
        "parameter with one unit": [Coupled(-0.5, 0.5, size=2)],
        "periodic": [OWN["Periodic"](-0.3, 0.8, 2, size=2)],
        "polytope": [OWN["Polytope"]([[[0.5]], [[-0.4]]], rate=0)],
        "delay": [OWN["Delay"](1 if dt else 0.3, size=2)],
        "dynamics": [OWN["Dynamics"](0.5)],
        "norm": [OWN["NormBounded"](0.5)],
        "sector": [OWN["Sector"](0, 1, varying=False)],
        "slopes": [OWN["SlopeRestricted"](0, 1, size=2)],
        "gradient": [OWN["Gradient"](0.1, 1)],
        "saturation": [OWN["Saturation"](1)],
        "deadzone": [OWN["Deadzone"](1)],
        "rate limit": [OWN["RateLimit"](2, 3)],
    }.items():
        nv, name = sum(block.nv for block in delta), f"{clock} {kind}"
        loop = iqc.Feedback(in_units(plant(dt, nv), nv), delta)
        for question in ("gain", "margin", "h2", "peak"):
            ask(f"{name}: {question}", loop, question, **fixed)
        for through, question in (("d_to_v", "h2"), ("w_to_e", "peak")):
            if dt:
                ask(
                    f"{name}: {question} with {through}",
                    iqc.Feedback(plant(dt, nv, **{through: 0.1}), delta),
                    question,
                    **fixed,
                )
        modes, chain = [loop.G, ct.ss(loop.G.A / 2, loop.G.B, loop.G.C, 0, dt)], np.eye(2)[::-1] - np.eye(2) * (not dt)
        if kind != "rate limit":  # on which that release fails
            ask(f"{name}: jump", iqc.JumpSystem(modes, delta, transition=chain), "analyze", basis=basis)
    G = ct.ss(1.1 if dt else 0.5, [[1, 0.1, 0.001]], [[-0.6 if dt else -2], [0.1], [10]], 0, dt)
    for kind, delta in {
        "parameter": [OWN["Parameter"](-1, 1, size=2)],
        "parameters with one name": [OWN["Parameter"](-1, 1, name="same")] * 2,
        "devices": [OWN["Saturation"](1), OWN["Deadzone"](1)],
        "a rate limit": [OWN["RateLimit"](1, 2), iqc.Sector(0, 1)],
    }.items():
        ask(f"{clock} region with {kind}", iqc.Feedback(G, [iqc.Saturation(1), *delta]), "region", **fixed)
    pair = [OWN["Parameter"](-0.5, 0.5, size=2), iqc.Parameter(-2, 2)]
    for question in ("h2", "peak"):
        ask(
            f"{clock} boxes beside a parameter: {question}",
            iqc.Feedback(plant(dt, 3), pair),
            question,
            basis=iqc.Basis(),
        )

OWN = RESTATED
for kind in ("Sector", "SlopeRestricted", "Gradient"):
    ask(f"passive restated {kind}", iqc.Feedback(1 / (s + 1), OWN[kind](0, inf), -1), "rate", tol=0.05)
m, k = OWN["Parameter"](1, 2, name="m"), iqc.Parameter(1, 4, name="k")
for kind, system in {
    "alone": iqc.tf([1], [m, 1.5, 1]),
    "with boxes": iqc.tf([1], [m, 0.5, k]),
    "behind a feedthrough": iqc.tf([1], [1, 1]) * m / (1 + m),
    "before a feedthrough": m / (1 + m) * iqc.tf([1], [1, 1]),
    "as a product": iqc.tf([m], [1, m]),
}.items():
    for question in ("gain", "margin", "h2", "peak"):
        ask(
            f"restated deviation {kind}: {question}",
            iqc.interconnect(system),
            question,
            basis=iqc.Basis([-1]),
            tol=0.02,
        )
for question in ("h2", "peak"):
    lag = iqc.tf([m], [m, -0.5], 0.1)
    ask(f"discrete restated deviation: {question}", iqc.interconnect(lag), question, basis=iqc.Basis([0.3]), tol=0.02)

if __name__ == "__main__":
    keep(sys.argv[1])
