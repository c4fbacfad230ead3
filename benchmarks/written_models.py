"""Seeded control loops, written as an engineer writes them.

Each model is one set of equations. With blocks in it, it gives the toolbox's loop. With numbers and python-control's
systems in their place it gives a member, which the toolbox has no part in.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import control as ct
import numpy as np

import iqc_control as iqc

NODES = ("e", "u", "a", "y", "m")
"""The signals around the loop: before the controller, the actuator, the plant and the sensor, and the measurement."""
PADE = 8


def ratio(lib, numerator, denominator):
    """A strictly proper transfer function. A member is in companion form, since `control.ss` would drop small terms."""
    if lib is iqc:
        return iqc.ss(iqc.tf(numerator, denominator))
    (first, *rest), n = denominator, len(denominator) - 1
    A = np.vstack([-np.array(rest) / first, np.eye(n - 1, n)])
    return ct.ss(A, np.eye(n, 1), np.pad(numerator, (n - len(numerator), 0)) / first, 0)


def masses(lib, p):
    """A chain of masses, pushed at the first and measured at the first or the last."""
    n = len(p) // 3
    m, k, c = p[:n], [*p[n : 2 * n], 0], [*p[2 * n :], 0]
    A = [[float(j == n + i) for j in range(2 * n)] for i in range(2 * n)]
    for i in range(n):
        for first, link in ((0, k), (n, c)):
            A[n + i][first + i] = -(link[i] + link[i + 1]) / m[i]
            if i:
                A[n + i][first + i - 1], A[n + i - 1][first + i] = link[i] / m[i], link[i] / m[i - 1]
    return lib.ss(A, [[1 / m[0] if i == n else 0] for i in range(2 * n)], np.eye(1, 2 * n, n % 2 * (n - 1)), 0)


def tanks(lib, p):
    """A product of lags, the first of which is there twice."""
    gain, *lags = p
    return reduce(lambda a, b: a * b, [ratio(lib, [1], [lag, 1]) for lag in (lags[0], *lags)]) * gain


def motor(lib, p):
    R, L, K, J, b = p
    return lib.ss([[-R / L, -K / L], [K / J, -b / J]], [[1 / L], [0]], [[0, 1]], 0)


def converter(lib, p):
    """A boost converter, with its zero on the right."""
    L, C, R, off = p
    return ratio(lib, [-L / (R * off**2), 1], [L * C, L / R, off**2])


def resonance(lib, p):
    gain, w, damping = p
    return ratio(lib, [gain * w**2], [1, 2 * damping * w, w**2])


def reactor(lib, p):
    """An unstable plant."""
    a, b = p
    return lib.ss([[a]], [[b]], [[1]], 0)


def plants(rng, w):
    """The equations, and nominal values that put the plant's speed near w."""
    n, size = int(rng.choice([1, 1, 2, 2, 3, 4])), 10 ** rng.uniform(-3, 3)
    return [
        (masses, [size] * n + [size * w * w] * n + [size * w * rng.choice([0.05, 0.5])] * n),
        (tanks, [size, *(0.3**k / w for k in range(n))]),
        (motor, [size, size / (5 * w), 1, 1 / (size * w), 0.1 / size]),
        (converter, [size / (2 * w), 1 / (2 * size * w), 4 * size, 0.5]),
        (resonance, [size, w, rng.choice([0.02, 0.3, 0.8])]),
        (reactor, [w / 3, size]),
    ]


class Unknown(NamedTuple):
    """A block, and its set in this file's own words: numbers from `lo` to `hi`, which a margin grows about `origin`."""

    block: iqc.Block
    lo: float
    hi: float
    origin: float
    kind: str = "gain"
    """Or "delay", "dynamics" (the number is its norm), or "hold" (its interval)."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    varies: bool = False

    def ends(self, growth, dt):
        lo, hi = np.clip([self.origin + growth * (end - self.origin) for end in (self.lo, self.hi)], *self.limits)
        return (lo, math.floor(hi + 1e-9)) if dt and self.kind == "delay" else (lo, hi)

    def draw(self, rng, growth, dt, w):
        """A constant member, mostly at an end of the range."""
        lo, hi = self.ends(growth, dt)
        value = lo + (hi - lo) * float(np.clip(rng.uniform(-1.5, 2.5), 0, 1))
        if self.kind == "dynamics":
            corner = w * 10 ** rng.uniform(-1.5, 1.5)
            turn = ct.ss(-corner, 1, 2 * corner, -1) * float(hi * rng.choice([-1, 1]))
            return ct.c2d(turn, dt, "tustin") if dt else turn
        return round(value) if dt and self.kind == "delay" else value

    def holds(self, value, growth, dt):
        lo, hi = self.ends(growth * (1 + 1e-6), dt)
        size = ct.linfnorm(value)[0] if isinstance(value, ct.StateSpace) else value
        return lo - 1e-9 * abs(lo) <= (abs(size) if self.kind == "dynamics" else size) <= hi + 1e-9 * abs(hi)

    def system(self, value, dt):
        """A constant member as python-control has it. A delay in continuous time is a Padé approximant."""
        if self.kind == "hold":
            return 1.0
        if self.kind != "delay":
            return value
        if dt and (steps := round(value)):
            return ct.ss(np.eye(steps, k=-1), np.eye(steps, 1), np.eye(1, steps, steps - 1), 0, dt)
        if dt or not value:
            return 1.0
        unit = ct.ss(ct.tf(*ct.pade(8.0, PADE)))
        return ct.ss(unit.A * 8 / value, unit.B * 8 / value, unit.C, unit.D)


def parameter(rng, name, value, spread):
    lo, hi = value * (1 - spread), value * (1 + spread * rng.choice([1, 3]))
    limits = (lo * rng.uniform(0.5, 1), math.inf) if rng.random() < 0.2 else (-math.inf, math.inf)
    nominal = value if rng.random() < 0.5 else (lo + hi) / 2
    return Unknown(iqc.Parameter(lo, hi, nominal=nominal, limits=limits, name=name), lo, hi, nominal, limits=limits)


def elements(rng, name, dt, w):
    """What may stand in the actuator or the sensor."""
    lag, x = (int(rng.choice([1, 2, 4])) if dt else 10 ** rng.uniform(-1.5, 0.3) / w), rng.choice([0.05, 0.2, 0.5])
    lo, hi, never = 1 - x, 1 + x, math.inf

    def gain(block, origin=1.0, varies=False):
        return Unknown(block, lo, hi, origin, varies=varies)

    def delay(least, most, rate=0):
        return Unknown(iqc.Delay(most, min=least, rate=rate, name=name), least, most, least, "delay")

    return {
        "Dynamics": lambda: Unknown(iqc.Dynamics(x, name=name), 0, x, 0, "dynamics"),
        "Delay": lambda: delay(0, lag),
        "Delay range": lambda: delay(lag, 2 * lag),
        "dead time": lambda: delay(lag, lag),
        "Parameter": lambda: gain(iqc.Parameter(lo, hi, name=name)),
        "Polytope": lambda: gain(iqc.Polytope([[[lo]], [[1.0]], [[hi]]], rate=0, name=name)),
        "fast Parameter": lambda: gain(iqc.Parameter(lo, hi, rate=never, name=name), varies=True),
        "slow Delay range": lambda: delay(lag, 2 * lag, 1 if dt else 0.2),
        "Sector": lambda: gain(iqc.Sector(lo, hi, varying=True, name=name), lo, varies=True),
        "SlopeRestricted": lambda: gain(iqc.SlopeRestricted(lo, hi, name=name), lo),
        "NormBounded": lambda: Unknown(iqc.NormBounded(x, name=name), 0, x, 0, "dynamics"),
        "SampleHold": lambda: (
            delay(0, lag, never) if dt else Unknown(iqc.SampleHold(lag, name=name), 0, lag, 0, "hold")
        ),
    }


ELEMENTS = tuple(elements(np.random.default_rng(0), "", 0, 1))
CONSTANT = ELEMENTS[:6]
"""Those that are linear and time-invariant."""


class Model(NamedTuple):
    """A controller, an actuator, a plant and a sensor in negative feedback."""

    equations: Callable
    numbers: list
    """The plant's, each a number or the name of an unknown."""
    unknowns: dict[str, Unknown]
    controller: ct.StateSpace
    actuator: list[str]
    sensor: list[str]
    weight: ct.StateSpace
    """Of each error with a bounded norm."""
    dt: float
    method: str
    speed: float
    text: str

    @property
    def constant(self):
        """Whether all blocks are linear and time-invariant."""
        return all(unknown.block.facts.lti for unknown in self.unknowns.values())

    def stages(self, lib, values):
        """The systems from each of `NODES` to the next."""
        one = ct.ss([], [], [], 1, self.dt)
        plant = self.equations(lib, [values[x] if isinstance(x, str) else x for x in self.numbers])

        def chain(names):
            errors = [name for name in names if self.unknowns[name].kind == "dynamics"]
            factors = [1 + self.weight * values[name] if name in errors else values[name] for name in names]
            return reduce(lambda before, factor: factor * before, factors, one)

        plant = ct.c2d(plant, self.dt, self.method) if self.dt else plant
        return [self.controller, chain(self.actuator), plant, chain(self.sensor), -one]

    def joined(self, lib, stages, start, end):
        """From a signal that is added at `start`, or from the reference "r", to the signal `end` before that sum."""
        first, last = NODES.index("e" if start == "r" else start), NODES.index(end)
        steps = (last - first) % len(NODES) or len(NODES) * (start != "r")
        around = stages[first:] + stages[:first]
        forward, back = (self.series(part) for part in (around[:steps], around[steps:]))
        return lib.feedback(forward, back, sign=1)

    def series(self, stages):
        return reduce(lambda before, stage: stage * before, stages, ct.ss([], [], [], 1, self.dt))

    def systems(self, values):
        """The stages of one member."""
        return self.stages(ct, {name: self.unknowns[name].system(x, self.dt) for name, x in values.items()})

    def member(self, values, start, end):
        return self.joined(ct, self.systems(values), start, end)

    def loop(self, way, start, end):
        """The toolbox's loop, and the keywords with which a question is about these two signals."""
        stages = self.stages(iqc, {name: unknown.block for name, unknown in self.unknowns.items()})
        if way == "feedback":
            return iqc.interconnect(self.joined(iqc, stages, start, end)), {}
        if way == "quotient":
            L = self.series(stages[:-1])
            return iqc.interconnect(L / (1 + L)), {}
        parts = [iqc.ss(stage, inputs=a, outputs=b) for stage, a, b in zip(stages, NODES, NODES[1:], strict=False)]
        parts.append(ct.summing_junction(["r", "-m"], "e"))
        if way == "minreal":  # an integrator of the output that nothing reads
            parts.append(ct.ss(float(self.dt > 0), 1, 1, 0, self.dt, inputs="y", outputs="angle"))
            return iqc.interconnect(parts, inputs=start, outputs=end, check_unused=False).minreal(), {}
        return iqc.interconnect(parts, inputs="r", outputs="y"), {"inputs": start, "outputs": end}


def written_model(rng, kinds=ELEMENTS, most=12):
    """A model with up to `most` uncertain numbers in its plant, and up to two elements of these kinds."""
    w = 10 ** rng.uniform(-2, 3)
    equations, numbers = (choices := plants(rng, w))[rng.choice([0, *range(len(choices))])]
    numbers = [float(x * rng.uniform(0.8, 1.25)) for x in numbers]
    dt, method = float(rng.choice([0, 0, 0, 0.2, 0.6]) / w), str(rng.choice(["zoh", "zoh", "tustin"]))
    nominal, s, push = equations(ct, numbers), ct.tf("s"), rng.choice([0.3, 0.8, 1.5])
    if equations is reactor:
        controller = (1.3 + push) * numbers[0] / numbers[1] * (1 + rng.choice([0, 0.05]) * w / s)
    else:
        shapes = [1 + 0 * s, (s + w) / (s + 3 * w) * 2, 0.5 + 0.25 * w / s]
        controller = push / ct.linfnorm(nominal)[0] * shapes[rng.integers(3)]
    fixed = [ct.ss(ct.minreal(G, verbose=False)) for G in (controller, (2 * s + w) / (s + 2 * w))]
    controller, weight = (ct.c2d(G, dt, "tustin") if dt else ct.ss(G, dt=0) for G in fixed)
    count = min(int(rng.choice([0, 1, 1, 1, 2, 2, 3, 5, 12])), len(numbers), most)
    spread, unknowns = rng.choice([0.02, 0.1, 0.3]) / max(count / 3, 1), {}
    for k in sorted(rng.permutation(len(numbers))[:count]):
        unknowns[f"p{k}"], numbers[k] = parameter(rng, f"p{k}", numbers[k], spread), f"p{k}"
    names = [str(x) for x in rng.choice(kinds, max(rng.choice([0, 1, 1, 1, 2, 2]), int(not count)))]
    names, actuator, sensor = sorted(names, key=lambda kind: kind == "SampleHold"), [], []
    for k, kind in enumerate(names):
        unknown = unknowns[f"x{k}"] = elements(rng, f"x{k}", dt, w)[kind]()
        twice = unknown.kind != "hold" and rng.random() < 0.25
        for side in (
            (actuator, sensor) if twice else [sensor if unknown.kind == "hold" or rng.random() < 0.5 else actuator]
        ):
            side.append(f"x{k}")
    time = f"{method} at dt={dt:.3g}" if dt else "continuous"
    text = f"{equations.__name__}, {time}, {count} parameters, {names} at {actuator} and {sensor}"
    return Model(equations, numbers, unknowns, controller, actuator, sensor, weight, dt, method, w, text)
