"""How format-1.json.xz was made. It runs on release 0.1.0 only, with tests/ on the path."""

import json
import lzma
import sys
import tempfile
from math import inf
from pathlib import Path

import control as ct
import numpy as np
from saved_blocks import Drifting, Narrowed, OwnDynamics, OwnParameter, OwnSlopes, UnmodelledLag

import iqc_control as iqc
from iqc_control import algorithms as alg

s, z = ct.tf("s"), ct.tf("z")
factors, SWAP, NORM = iqc.Multiplier.from_factors, [[0, 1], [1, 0]], np.diag([1, -1])
CASES = {}


def plant(dt, nv=1, nw=None, gain=0.3, through=0.0, d_to_v=0.0, w_to_e=0.0, nd=1):
    nw, rng = nw or nv, np.random.default_rng(nv)
    A = [[0.5, 0.3], [-0.3, 0.4]] if dt else [[-1, 1.5], [-1.5, -2]]
    B, C = rng.uniform(-1, 1, (2, nw + nd)).round(2), rng.uniform(-1, 1, (nv + 1, 2)).round(2)
    B[:, :nw] *= gain
    D = np.zeros((nv + 1, nw + nd))
    D[:nv, :nw], D[:nv, nw:], D[nv:, :nw] = through, d_to_v, w_to_e
    return ct.ss(A, B, C, D, dt)


def ask(name, loop, question, *args, **options):
    CASES[name] = lambda: getattr(loop, question)(*args, **options)


def blocks(dt):
    triangle = [[[0.5, 0]], [[0, 0.5]], [[-0.4, -0.3]]]
    yield from {
        "sector": iqc.Sector(-0.2, 0.7),
        "sector popov": iqc.Sector(0.1, 1, varying=False),
        "sector of two": iqc.Sector(0, 1, size=2, varying=False),
        "slopes": iqc.SlopeRestricted(0, 1),
        "slopes odd": iqc.SlopeRestricted(-0.1, 1, odd=True),
        "slopes separate": iqc.SlopeRestricted(0, 1, size=2),
        "slopes repeated": iqc.SlopeRestricted(0, 1, size=2, repeated=True),
        "slopes repeated odd": iqc.SlopeRestricted(0, 1, odd=True, size=2, repeated=True),
        "gradient": iqc.Gradient(0.1, 1, size=2),
        "saturation": iqc.Saturation(2),
        "deadzone": iqc.Deadzone(0.5),
        "rate limit": iqc.RateLimit(2, 3),
        "norm": iqc.NormBounded(0.7, shape=(1, 2)),
        "norm zero": iqc.NormBounded(0),
        "dynamics": iqc.Dynamics(0.7, shape=(2, 1)),
        "parameter": iqc.Parameter(-0.3, 0.9, nominal=0.1),
        "parameter twice": iqc.Parameter(-0.5, 0.5, size=2),
        "parameter known": iqc.Parameter(0.3, 0.3),
        "parameter slow": iqc.Parameter(-0.3, 0.9, rate=0.1),
        "parameter slow twice": iqc.Parameter(-0.5, 0.5, size=2, rate=0.1),
        "parameter fast": iqc.Parameter(-0.5, 0.5, rate=2),
        "parameter arbitrary": iqc.Parameter(-0.5, 0.5, rate=inf),
        "periodic": iqc.Periodic(-0.3, 0.8, 2),
        "polytope": iqc.Polytope(triangle),
        "polytope constant": iqc.Polytope(triangle, rate=0),
        "delay none": iqc.Delay(0),
        "delay": iqc.Delay(2 if dt else 0.3),
        "delay long": iqc.Delay(7 if dt else 1.5),
        "delay slow": iqc.Delay(3 if dt else 0.3, rate=0.3),
        "delay arbitrary": iqc.Delay(1 if dt else 0.3, rate=inf),
        "borrowed": Drifting(0.5),
        "inherited": OwnSlopes(0, 1),
    }.items()
    if dt:
        yield "delay untapped", iqc.Delay(13, rate=inf)
        yield "delay untapped slow", iqc.Delay(13, rate=0.4)
        yield "delay all taps", iqc.Delay(6, size=2, rate=1)
    else:
        yield "own", UnmodelledLag(0.3)


for dt, clock in ((0, "continuous"), (0.1, "discrete")):
    basis = iqc.Basis([0.3], lags=1) if dt else iqc.Basis([-3])
    rate, fixed = ({"rho": 0.97} if dt else {"decay": 0.1}), {"basis": basis, "tol": 0.05}
    for kind, block in blocks(dt):
        G = plant(dt, block.nv, block.nw, 0.03 if "untapped" in kind or "taps" in kind else 0.3)
        loop, name = iqc.Feedback(G, block, -1), f"{clock} {kind}"
        ask(f"{name}: gain", loop, "gain", **fixed)
        ask(f"{name}: at a rate", loop, "analyze", "soft", basis=basis, **rate)
        ask(f"{name}: hard", loop, "analyze", "hard", basis=basis)
        if block.nv * block.nw == 1 or "polytope" in kind or kind == "dynamics":
            ask(f"{name}: hard at a rate", loop, "analyze", "hard", basis=basis, **rate)
            ask(f"{name}: constant", loop, "analyze", basis=iqc.Basis())
            ask(f"{name}: h2", loop, "h2", **fixed)
            ask(f"{name}: peak", loop, "peak", **fixed)
        if kind in ("sector", "gradient", "dynamics", "parameter slow", "periodic", "polytope", "delay", "own"):
            ask(f"{name}: margin", loop, "margin", **fixed)
        if kind in ("slopes", "parameter", "parameter slow", "rate limit", "norm", "delay slow", "sector popov"):
            for through, question in (("through", "gain"), ("d_to_v", "h2"), ("w_to_e", "peak")):
                fed = iqc.Feedback(plant(dt, block.nv, block.nw, **{through: 0.1}), block)
                ask(f"{name}: {question} with {through}", fed, question, **fixed)

    many = iqc.Basis([0.1, 0.2 + 0.3j, -0.3, 0.5, 0.6] if dt else [-1, -2 + 3j, -4, -8, -0.5])
    taps = iqc.Basis([0.2] if dt else [-2], lags=6 if dt else 2, step=None if dt else 0.3)
    causal = iqc.Basis([0.3, 0.95], lags=2, step=0.25, anticausal=False) if dt else iqc.Basis([-0.15], anticausal=False)
    for kind, block, chosen, question, options in [
        ("parameter slow shortened", iqc.Parameter(-0.5, 0.5, rate=0.1), many, "analyze", {}),
        ("parameter slow five times", iqc.Parameter(-0.2, 0.2, size=5, rate=0.1), basis, "analyze", {}),
        ("polytope shortened", iqc.Polytope([0.2 * np.eye(3), -0.1 * np.ones((3, 3))], rate=0), many, "analyze", {}),
        ("periodic shortened", iqc.Periodic(-0.3, 0.3, 51), iqc.Basis(many.poles[:2]), "analyze", {}),
        ("delay slow shortened", iqc.Delay(2 if dt else 0.2, rate=0.2), many, "analyze", {}),
        ("delay slow thrice", iqc.Delay(1 if dt else 0.1, size=3, rate=0.2), basis, "analyze", {}),
        ("delay twice", iqc.Delay(1 if dt else 0.1, size=2), basis, "analyze", {}),
        ("slopes taps", iqc.SlopeRestricted(0, 1), taps, "peak", {"tol": 0.05}),
        ("slopes odd taps", iqc.SlopeRestricted(0, 1, odd=True), taps, "peak", {"tol": 0.05}),
        ("slopes causal", iqc.SlopeRestricted(0, 1), causal, "analyze", rate),
        ("slopes positive", iqc.SlopeRestricted(0, 1), basis, "analyze", {"method": "soft-positive"}),
        ("slopes best rate", iqc.SlopeRestricted(0, 1), None, "rate", {"tol": 0.01}),
    ]:
        loop = iqc.Feedback(plant(dt, block.nv, gain=0.1), block)
        ask(f"{clock} {kind}", loop, question, basis=chosen, **options)

    lag = ct.ss(0.2 if dt else -3, [[1, 0]], [[0.4], [0]], [[0.3, 0], [0, 1]], dt)
    slow_zero = ct.ss(0 if dt else -3, [[0, 1]], [[0], [-0.1]], np.diag([0.5, 1]), dt)
    for kind, Pi in {
        "static": factors([[0.5, 0], [0, 1]], NORM, 1, hard=True, rho=0),
        "not pn": factors([[-0.1, 1], [1, -1]], SWAP, 1, hard=True, rho=0),
        "soft": factors(lag, NORM, 1, **rate),
        "hard": factors(lag, NORM, 1, hard=True, **rate),
        "with a zero": factors(slow_zero, NORM, 1, hard=True, rho=0),
        "two": iqc.Constraint(factors(lag, NORM, 1), factors([[0, 1], [1, -1]], SWAP, 1, hard=True, rho=0)),
        "scaled": iqc.Constraint(factors(lag, NORM, 1, hard=True), factor=1.5),
    }.items():
        loop, name = iqc.Feedback(plant(dt), Pi), f"{clock} constraint {kind}"
        ask(f"{name}: margin", loop, "margin", tol=0.05)
        ask(f"{name}: peak", loop, "peak", tol=0.05)
        for method in ("soft", "hard"):
            ask(f"{name}: {method}", loop, "analyze", method)
            ask(f"{name}: {method} at a rate", loop, "analyze", method, **rate)

    for kind in (iqc.Saturation(1), iqc.Deadzone(1), iqc.RateLimit(1, 20)):
        gain = 1 if isinstance(kind, iqc.Deadzone) else -1
        pole = (0.5 if dt else -1) if gain > 0 else (1.1 if dt else 0.5)
        G = ct.ss(pole, [[1, 1]], [[gain * (0.6 if dt else 2)], [1]], 0, dt)
        loop, name = iqc.Feedback(G, kind), f"{clock} {type(kind).__name__}"
        ask(f"{name}: region", loop, "region", **fixed)
        ask(f"{name}: region with a shape", loop, "region", [2.0] if dt else [[0.5]], basis=iqc.Basis(), tol=0.05)
        ask(f"{name}: local gain", loop, "gain", 0.01, **fixed)
    loop = iqc.Feedback(plant(dt), iqc.Saturation(1))
    ask(f"{clock} region everywhere", loop, "region")
    ask(f"{clock} gain everywhere", loop, "gain", 1e6, tol=0.05)
    G = ct.ss(1.1 if dt else 0.5, [[1, 0.1]], [[-0.6 if dt else -2], [0.1]], 0, dt)
    ask(
        f"{clock} region with a parameter",
        iqc.Feedback(G, [iqc.Saturation(1), iqc.Parameter(-1, 1)]),
        "region",
        **fixed,
    )

    for kind, pair in {
        "dynamics": [iqc.Dynamics(0.5, name="same")] * 2,
        "norms": [iqc.NormBounded(0.5, name="same"), iqc.NormBounded(0.3, name="same")],
        "delays": [iqc.Delay(1, name="same")] * 2,
        "sectors": [iqc.Sector(0, 1, name="same")] * 2,
        "saturations": [iqc.Saturation(1, name="same")] * 2,
        "kinds": [iqc.Parameter(0, 1, name="same"), iqc.Sector(0, 1, name="same")],
        "inherited parameters": [iqc.Parameter(0, 1, name="same"), OwnParameter(0, 1, name="same")],
        "parameters": [iqc.Parameter(0, 1, name="same")] * 2,
    }.items():
        ask(f"{clock} equally named {kind}", iqc.Feedback(plant(dt, 2), pair), "gain", **fixed)
    mixed = [iqc.Parameter(0, 1, name="p"), iqc.Sector(0, 1, name="f"), iqc.Parameter(0, 1, name="p")]
    ask(f"{clock} margin of one", iqc.Feedback(plant(dt, 3), mixed), "margin", "p", **fixed)
    for question in ("h2", "peak", "gain", "margin"):
        loop = iqc.Feedback(plant(dt), iqc.Sector(0, 1))
        ask(f"{clock} {question} by frequencies", loop, question, engine="frequency", **fixed)
    for kind, block in {
        "inherited slopes": OwnSlopes(0, 1),
        "inherited parameter": OwnParameter(0, 1),
        "inherited dynamics": OwnDynamics(0.5),
        "own additions": Narrowed(0, 1, varying=False),
        "flags as integers": iqc.SlopeRestricted(0, 1, 2),
    }.items():
        for through, question in (("through", "h2"), ("d_to_v", "h2"), ("w_to_e", "peak"), ("d_to_v", "peak")):
            fed = iqc.Feedback(plant(dt, **{through: 0.1}), block)
            ask(f"{clock} {kind}: {question} with {through}", fed, question, **fixed)
        jump = iqc.JumpSystem([plant(dt), 0.5 * plant(dt)], block, transition=np.eye(2)[::-1] - np.eye(2) * (not dt))
        ask(f"{clock} {kind}: jump", jump, "analyze", basis=basis)
    ask(f"{clock} no blocks", iqc.Feedback(plant(dt), []), "gain")
    ask(f"{clock} h2 transposed", iqc.Feedback(plant(dt, nd=2), iqc.Dynamics(1)), "h2", **fixed)
    for kind, block in {
        "parameter": iqc.Parameter(-20, 20),
        "switching": iqc.Parameter(-20, 20, rate=inf),
        "dynamics": iqc.Dynamics(20, shape=(2, 2)),
        "delay": iqc.Delay(5),
        "slopes": iqc.SlopeRestricted(0, 40),
    }.items():
        ask(f"{clock} unstable {kind}", iqc.Feedback(plant(dt, block.nv, gain=8), block), "analyze")

    modes = [plant(dt), 0.5 * plant(dt)]
    chain = [[0.8, 0.2], [0.1, 0.9]] if dt else [[-1, 1], [4, -4]]
    for kind, block in {"slopes": iqc.SlopeRestricted(0, 1), "dynamics": iqc.Dynamics(0.5), "none": []}.items():
        jump = iqc.JumpSystem(modes, block, transition=chain)
        ask(f"{clock} jump {kind}", jump, "analyze" if kind == "dynamics" else "rate", **fixed)

p = iqc.Parameter(1, 2, name="mass", rate=0.05)
ask("deviation slow", iqc.interconnect(iqc.tf([1], [p, 1, 1])), "gain", basis=iqc.Basis([-1]), tol=0.05)
k, m = iqc.Parameter(1, 4, name="k"), iqc.Parameter(1, 2, name="m")
for question in ("gain", "margin", "h2", "peak"):
    loop = iqc.interconnect(iqc.tf([1], [m, 1.5, k]))
    ask(f"deviation and boxes: {question}", loop, question, basis=iqc.Basis(), tol=0.05)
ask("boxes", iqc.interconnect(iqc.tf([1], [1, 0.5, k])), "h2", basis=iqc.Basis())
ask("boxes of a deviation", iqc.interconnect(iqc.tf([1], [m, 0.3, 1])), "peak", basis=iqc.Basis())
for kind, block in {
    "sector": iqc.Sector(0, inf),
    "popov": iqc.Sector(0, inf, varying=False),
    "slopes": iqc.SlopeRestricted(0, inf),
    "gradient": iqc.Gradient(0.1, inf),
}.items():
    ask(f"passive {kind}", iqc.Feedback((s + 2) / (s**2 + 3 * s + 1), block, -1), "analyze")
    ask(f"passive {kind}: rate", iqc.Feedback(1 / (s + 1), block, -1), "rate", tol=0.05)
    ask(f"unbounded {kind}", iqc.Feedback((s + 2) / (s + 1), block, -1), "analyze", basis=iqc.Basis([-1]))
    both = iqc.Feedback(ct.ss(-1, [[-1, 0.1]], [[1], [1]], [[-1, 0], [0, 0]]), [iqc.Sector(0, 1), block], 1)
    ask(f"unbounded {kind} beside another", both, "analyze")
ask("popov multiplier", iqc.Feedback(-6 / (s + 1) ** 3, iqc.Multiplier(
    ct.combine_tf([[0, 1 - s], [1 + s, -2]]), 1)), "margin", tol=0.05)  # fmt: skip
derivative = ct.ss(-1, [[0, 0, 1]], [[0], [-1]], [[0.05, 0, 0], [0, 1, 0]])
ask("filtered derivative", iqc.Feedback(0.5 / (s + 1), factors(derivative, NORM, 1, derivative=True)), "analyze")
ask("unspecified sample time", iqc.Feedback(ct.tf(0.2, [1, -0.5], True), iqc.Delay(2)), "analyze")
ask("limit cycle", iqc.Feedback(10 / (s * (s + 1) ** 2), iqc.Saturation(1), -1), "analyze")
ask(
    "region of two states",
    iqc.Feedback(ct.ss([[0, 1], [1, 0]], [[0], [1]], [[-3, -2]], 0), iqc.Saturation(1)),
    "region",
)
ask("periodic switching", iqc.Feedback(1 / (s**2 + 0.2 * s + 1), iqc.Parameter(-1, 1, rate=inf)), "margin")
ask("many states", iqc.Feedback(ct.ss(-np.diag(np.arange(1.0, 25)), np.ones((24, 2)) / 8, np.ones((2, 24)), 0),
    iqc.Parameter(-0.5, 0.5)), "gain", tol=0.05)  # fmt: skip
ask("jump independent", iqc.JumpSystem([plant(1), plant(1, gain=1)], iqc.Parameter(0, 1), [0.3, 0.7]), "rate", tol=0.01)
ask("jump unstable", iqc.JumpSystem([ct.ss(2, 0, 0, 0, 1), ct.ss(0, 0, 0, 0, 1)], [], [0.5, 0.5]), "rate")

terms = [alg.Terms(600, 1 / 1600, 0, 5), alg.Terms(1, 0.625, 0, 17.5)]
for name, method in {
    "inexact descent": alg.gradient_descent(1, 10, step=0.1, relative_error=0.2),
    "stale descent": alg.gradient_descent(1, 10, step=0.02, delay=2),
    "heavy ball": alg.heavy_ball(1, 25),
    "triple momentum": alg.triple_momentum(1, 10),
    "proximal gradient": alg.proximal_gradient(1, 10),
    "admm": alg.admm(1, 10),
    "sag": alg.sag(200, 1, 10, 1 / 160),
    "saga with momentum": alg.saga(1000, 1, 10, 1 / 60, momentum=0.3, momentum_form="heavy_ball"),
    "sag with momentum": alg.sag(100, 1, 10, 1 / 200, momentum=0.3),
    "saga with classes": alg.saga(601, 1, 5, 1 / 600, classes=terms, importance_weights=True),
    "iag": alg.iag(4, 1, 10, 0.02, component_m=1),
    "iag of many": alg.iag(100_000, 1, 10, 5e-7),
}.items():
    ask(name, method, "rate", tol=0.01)
for name, method in {"saga": alg.saga(50, 1, 10, 1 / 60), "iag": alg.iag(3, 1, 2, 0.02)}.items():
    ask(f"{name} as in the thesis", method, "rate", multipliers="thesis", tol=0.01)
    ask(f"{name} with terms alone", method, "analyze", multipliers=["component_sector"])
for assumption in ("quadratic_growth", "bounded_gradient", "smooth", "convex", "strongly_convex"):
    for lmi in ("lifted", "thesis"):
        ask(f"sgd {assumption} {lmi}", alg.sgd(1, 10, 0.002, assumption), "floor", lmi=lmi, tol=0.05)
ask("sgd noisy", alg.sgd(1, 10, 0.002, relative_noise=0.02, momentum=0.2, error="state"), "rate", tol=0.01)
ask("sgd fastest", alg.sgd(1, 10, 0.01), "rate", inf, tol=0.01)

fed = iqc.Feedback(plant(0, through=0.1), iqc.Delay(0.2, rate=0.2))
ask("delay slow without speeds", fed, "analyze", basis=iqc.Basis())
ask("soft static constraint", iqc.Feedback(plant(1), factors([[0.5, 0], [0, 1]], NORM, 1)), "peak", tol=0.05)
ask("iag without staleness", alg.iag(2, 1, 2, 0.02), "analyze", multipliers=["sector", "component_sector"])
ask("iag with staleness alone", alg.iag(30, 1, 2, 0.002), "analyze", multipliers=["sector", "staleness"])
ask("no gain below one", iqc.Feedback(plant(0, through=0.1), iqc.Delay(1, rate=2)), "analyze")

for seed in range(4):  # these need mixed states
    rng = np.random.default_rng(seed)
    T = np.linalg.qr(rng.normal(size=(8, 8)))[0] * np.logspace(0, 5, 8) @ np.linalg.qr(rng.normal(size=(8, 8)))[0]
    G = ct.similarity_transform(ct.ss(-np.diag(np.arange(1.0, 9)), np.ones((8, 2)) / 4, np.ones((2, 8)), 0), T)
    ask(f"ill conditioned {seed}", iqc.Feedback(G, iqc.Sector(0, 1)), ("gain", "peak")[seed % 2], engine="frequency")


def keep(target):
    kept, path = {}, Path(tempfile.mkdtemp()) / "proof.json"
    for name, question in CASES.items():
        try:
            result = question()
        except ValueError as error:
            print(name, "is refused:", error)
            continue
        if not result and result.witness is None:
            print(name, "has neither a proof nor a witness:", result.reason[:80])
            if "norm" not in name and "no gain" not in name:
                continue
        result.save(path)
        facts = {"question": result.question, "certified": result.certified, "bound": result.bound}
        facts |= {"attained": result.attained, "witness": str(result.witness), "rows": result._rows()}
        kept[name] = {"file": path.read_text(), **facts}
    Path(target).write_bytes(lzma.compress(json.dumps(kept).encode(), preset=9))


if __name__ == "__main__":
    keep(sys.argv[1])
