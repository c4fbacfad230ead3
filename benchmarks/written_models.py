"""Seeded control loops, written as an engineer writes them.

Each model is one set of equations. With blocks in it, it gives the toolbox's loop. With numbers and python-control's
systems in their place it gives a member, which the toolbox has no part in.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import control as ct
import networks
import numpy as np

import iqc_control as iqc

NODES = ("e", "u", "a", "y", "m")
"""The signals around the loop: before the controller, the actuator, the plant and the sensor, and the measurement."""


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
    """Or "delay", "hold" (its interval), "device" (its gain in a limit), or "dynamics" or "cover" (its norm)."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    rate: float = 0.0
    """How fast it may change, per time unit or step."""
    period: float = 0.0
    bends: bool = False
    """Whether it holds static maps with slopes in its range."""
    covered: tuple = ()
    """The `iqc.cover`, and its family."""

    @property
    def varies(self):
        return self.rate > 0

    def ends(self, growth, dt):
        growth = 1.0 if self.kind == "device" else growth
        lo, hi = np.clip([self.origin + growth * (end - self.origin) for end in (self.lo, self.hi)], *self.limits)
        return (lo, math.floor(hi + 1e-9)) if dt and self.kind == "delay" else (lo, hi)

    def draw(self, rng, growth, dt, w):
        """A constant member, mostly at an end of the range."""
        lo, hi = self.ends(growth, dt)
        value = lo + (hi - lo) * float(np.clip(rng.uniform(-1.5, 2.5), 0, 1))
        if self.kind == "device":
            return self.device(dt) if rng.random() < 0.7 else 0.0
        if self.kind == "cover":
            return growth, int(rng.integers(len(self.covered[1])))
        if self.kind == "dynamics":
            corner = w * 10 ** rng.uniform(-1.5, 1.5)
            turn = ct.ss(-corner, 1, 2 * corner, -1) * float(hi * rng.choice([-1, 1]))
            return ct.c2d(turn, dt, "tustin") if dt else turn
        return round(value) if dt and self.kind == "delay" else value

    def device(self, dt):
        """The device with its largest gain."""
        if not isinstance(self.block, iqc.RateLimit):
            return 1.0
        lag = ct.ss(-self.block.bandwidth, self.block.bandwidth, 1, 0)
        return ct.c2d(lag, dt) if dt else lag

    def draw_moving(self, rng, growth, dt, w):
        """A member that is nonlinear or varies in time, if there is one."""
        lo, hi = self.ends(growth, dt)
        if self.kind == "device":
            return self.block
        if self.kind == "hold":
            return iqc.Schedule([0], [hi], hi)
        if self.bends and not (self.varies and rng.random() < 0.6):
            inner, outer = rng.permutation([lo, hi])
            return iqc.PiecewiseLinear([-1, 1], [-inner, inner], outer)
        if not self.varies or lo == hi:
            return None
        move, rest = (hi - lo) / self.rate, self.period / 2 or rng.choice([1, 2, 3, 5, 8]) * (1 if dt else 0.3 / w)
        if not move:
            return iqc.Schedule([0, math.ceil(rest) if dt else rest], [lo, hi], 2 * rest)
        move = math.ceil(move) if dt else move
        return iqc.Schedule([0, rest, rest + move, 2 * rest + move], [lo, lo, hi, hi], 2 * (rest + move), ramp=True)

    def holds(self, value, growth, dt):
        lo, hi = self.ends(growth * (1 + 1e-6), dt)
        if self.kind == "device":
            return moves(value) or any(np.allclose(_response(value), _response(x)) for x in (0.0, self.device(dt)))
        if isinstance(value, iqc.PiecewiseLinear):
            size = np.r_[np.diff(value.y) / np.diff(value.x), value.slope]
        elif isinstance(value, iqc.Schedule):
            size = value.values.ravel()
            spans = np.diff(np.r_[value.times, value.period]) if value.ramp else bool(dt)
            slow = self.rate == math.inf or (abs(np.roll(size, -1) - size) <= self.rate * spans * (1 + 1e-6)).all()
            if not slow or (self.period and abs(math.remainder(self.period / value.period, 1)) > 1e-9):
                return False
        else:
            size = ct.linfnorm(value)[0] if isinstance(value, ct.StateSpace) else value
        size = abs(size) if self.kind in ("dynamics", "cover") else size
        return np.all((lo - 1e-9 * abs(lo) <= size) & (size <= hi + 1e-9 * abs(hi)))

    def system(self, value, dt):
        """A constant member as python-control has it. A delay in continuous time is a Padé approximant."""
        if self.kind == "cover":
            fit, family = self.covered
            if isinstance(value, tuple):
                return (1 - value[0]) * fit.nominal + value[0] * family[value[1]]
            error = ct.ss(fit.weight) * value
            return fit.nominal + error if fit.kind == "additive" else fit.nominal * (1 + error)
        return 1.0 if self.kind == "hold" else networks.constant_delay(value, dt) if self.kind == "delay" else value

    def part(self, value, dt):
        """A member that is nonlinear or varies, for a simulation."""
        if self.kind == "device":
            return networks.device(self.block, dt)
        if self.kind == "delay":
            return networks.delay(value, dt)
        return networks.hold(value) if self.kind == "hold" else networks.gain(value)


def moves(member):
    """Whether it is nonlinear or varies in time."""
    return isinstance(member, iqc.Block) or (callable(member) and not isinstance(member, ct.StateSpace))


def _response(member):
    return member(2j) if callable(member) else member


def parameter(rng, name, value, spread):
    lo, hi = value * (1 - spread), value * (1 + spread * rng.choice([1, 3]))
    limits = (lo * rng.uniform(0.5, 1), math.inf) if rng.random() < 0.2 else (-math.inf, math.inf)
    nominal = value if rng.random() < 0.5 else (lo + hi) / 2
    return Unknown(iqc.Parameter(lo, hi, nominal=nominal, limits=limits, name=name), lo, hi, nominal, limits=limits)


def elements(rng, name, dt, w):
    """What may stand in the actuator or the sensor."""
    lag, x = (int(rng.choice([1, 2, 4])) if dt else 10 ** rng.uniform(-1.5, 0.3) / w), rng.choice([0.05, 0.2, 0.5])
    lo, hi, never = 1 - x, 1 + x, math.inf

    slow, period = 0.1 * x * w * (dt or 1), int(rng.integers(2, 5)) / (1 if dt else w)

    def gain(block, origin=1.0, **members):
        return Unknown(block, lo, hi, origin, **members)

    def delay(least, most, rate=0):
        return Unknown(iqc.Delay(most, min=least, rate=rate, name=name), least, most, least, "delay", rate=rate)

    def device(block):
        return Unknown(block, 0, 1, 0, "device")

    def cover():
        """Of lags with other gains and speeds."""
        lags = [ct.ss(-5 * w * speed, 5 * w * speed, k, 0) for k, speed in [(1, 1), *rng.uniform(lo, hi, (3, 2))]]
        nominal, *family = (ct.c2d(G, dt) if dt else G for G in lags)
        fit = iqc.cover(family, nominal, rng.integers(4), kind=rng.choice(["input", "output", "additive"]), name=name)
        return Unknown(fit.system, 0, 1, 0, "cover", covered=(fit, family))

    return {
        "Dynamics": lambda: Unknown(iqc.Dynamics(x, name=name), 0, x, 0, "dynamics"),
        "Delay": lambda: delay(0, lag),
        "Delay range": lambda: delay(lag, 2 * lag),
        "dead time": lambda: delay(lag, lag),
        "Parameter": lambda: gain(iqc.Parameter(lo, hi, name=name)),
        "Polytope": lambda: gain(iqc.Polytope([[[lo]], [[1.0]], [[hi]]], rate=0, name=name)),
        "cover": cover,
        "fast Parameter": lambda: gain(iqc.Parameter(lo, hi, rate=never, name=name), rate=never),
        "slow Parameter": lambda: gain(iqc.Parameter(lo, hi, rate=slow, name=name), rate=slow),
        "Periodic": lambda: gain(iqc.Periodic(lo, hi, period, name=name), rate=never, period=period),
        "slow Delay range": lambda: delay(lag, 2 * lag, 1 if dt else 0.2),
        "Sector": lambda: gain(iqc.Sector(lo, hi, varying=True, name=name), lo, rate=never, bends=True),
        "SlopeRestricted": lambda: gain(iqc.SlopeRestricted(lo, hi, name=name), lo, bends=True),
        "Gradient": lambda: gain(iqc.Gradient(lo, hi, name=name), lo, bends=True),
        "NormBounded": lambda: Unknown(iqc.NormBounded(x, name=name), 0, x, 0, "dynamics"),
        "SampleHold": lambda: (
            delay(0, lag, never) if dt else Unknown(iqc.SampleHold(lag, name=name), 0, lag, 0, "hold", rate=never)
        ),
        "Saturation": lambda: device(iqc.Saturation(2 * x, name=name)),
        "Deadzone": lambda: device(iqc.Deadzone(x, name=name)),
        "RateLimit": lambda: device(iqc.RateLimit(w, 2 * w / x, name=name)),
    }


ELEMENTS = tuple(elements(np.random.default_rng(0), "", 0, 1))
CONSTANT, DEVICES = ELEMENTS[:7], ELEMENTS[-3:]
"""Those that are linear and time-invariant, and those that a region is about."""
WITHOUT_RATE = ("Dynamics", "cover", "NormBounded", "RateLimit")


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
        return all(x.kind == "cover" or x.block.facts.lti for x in self.unknowns.values())

    def factors(self, lib, values):
        """Those in series from each of `NODES` to the next."""
        one = ct.ss([], [], [], 1, self.dt)
        plant = self.equations(lib, [values[x] if isinstance(x, str) else x for x in self.numbers])

        def chain(names):
            errors = [name for name in names if self.unknowns[name].kind == "dynamics"]
            return [1 + self.weight * values[name] if name in errors else values[name] for name in names] or [one]

        plant = ct.c2d(plant, self.dt, self.method) if self.dt else plant
        return [[self.controller], chain(self.actuator), [plant], chain(self.sensor), [-one]]

    def stages(self, lib, values):
        return [self.series(factors) for factors in self.factors(lib, values)]

    def network(self, values, start, end):
        """One member for a simulation. The plant's states come first."""
        unknowns, dt = self.unknowns, self.dt
        members = {k: (unknowns[k].part if moves(x) else unknowns[k].system)(x, dt) for k, x in values.items()}
        stages = self.factors(ct, members)
        stages, nodes = stages[2:] + stages[:2], NODES[2:] + NODES[:2]
        parts = [x if isinstance(x, networks.Part) else networks.gain(x) for stage in stages for x in stage]
        first, n = dict(zip(nodes, np.cumsum([0, *map(len, stages)]), strict=False)), len(parts)
        wiring = np.eye(n + 1)[(np.r_[:n, first[end]] - 1) % n]
        wiring[first["e" if start == "r" else start], n], wiring[n, n] = 1, (start, end) == ("r", "e")
        return networks.Network(parts, wiring, dt)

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

    def uncertain_stages(self):
        return self.stages(iqc, {name: unknown.block for name, unknown in self.unknowns.items()})

    def parts(self):
        """The diagram. The plant's states are named x0, x1 and so on if its equations are in state space."""
        stages = self.uncertain_stages()
        parts = [iqc.ss(stage, inputs=a, outputs=b) for stage, a, b in zip(stages, NODES, NODES[1:], strict=False)]
        if self.has_states:
            parts[2] = iqc.ss(parts[2], states=[f"x{k}" for k in range(parts[2].nstates)])
        return [*parts, ct.summing_junction(["r", "-m"], "e")]

    @property
    def has_states(self):
        return self.equations in (masses, motor, reactor) and not (self.dt and self.method == "tustin")

    def loop(self, way, start, end):
        """The toolbox's loop, and the keywords with which a question is about these two signals."""
        if way == "feedback":
            return iqc.interconnect(self.joined(iqc, self.uncertain_stages(), start, end)), {}
        if way == "quotient":
            L = self.series(self.uncertain_stages()[:-1])
            return iqc.interconnect(L / (1 + L)), {}
        parts = self.parts()
        if way == "minreal":  # an integrator of the output that nothing reads
            parts.append(ct.ss(float(self.dt > 0), 1, 1, 0, self.dt, inputs="y", outputs="angle"))
            return iqc.interconnect(parts, inputs=start, outputs=end, check_unused=False).minreal(), {}
        return iqc.interconnect(parts, inputs="r", outputs="y"), {"inputs": start, "outputs": end}


def written_model(rng, kinds=ELEMENTS, most=12, device=False):
    """A model with up to `most` uncertain numbers in its plant, and up to two elements of these kinds.

    With `device`, the first element is one of `DEVICES`.
    """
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
    names[:device] = [str(rng.choice(DEVICES))] if device else []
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
