"""Random written methods over all classes, judged by runs on nonlinear members and, if asked, by PEPit.

python benchmarks/method_soak.py FIRST LAST [--pepit]
"""

import argparse
import math
import tempfile
import time
import warnings
from collections import Counter

import numpy as np

import iqc_control as iqc
from iqc_control.algorithms import PL, Cocoercive, Convex, Monotone, Smooth, method
from iqc_control.search.driver import uncapped

RUNS = 64  # members that are simulated at once, in the complex plane
STEEP = 1e5  # times the method's scale: the slope that stands for a kink or a wall
ROUNDING = 1e-7


class Function:
    """In turned axes, each coordinate has the curvature L on an interval and m elsewhere. The gradient at 0 is 0."""

    def __init__(self, rng, m, L, homogeneous):
        self.m, self.excess, self.turn = m, L - m, np.exp(2j * np.pi * rng.random(RUNS))
        ends = rng.normal(size=(2, 2, RUNS)) * 10.0 ** rng.uniform(-3, 0.5, (2, RUNS)) * (not homogeneous)
        self.lo, self.hi = np.sort(
            np.where(rng.random(ends.shape) < 0.4, rng.choice([-1e99, 1e99], ends.shape), ends), 0
        )
        self.lo, self.hi = (np.where(self.lo == self.hi, 0, end) for end in (self.lo, self.hi))
        self.zero = np.clip(0, self.lo, self.hi)

    def _axes(self, x):
        return np.array([(x / self.turn).real, (x / self.turn).imag])

    def grad(self, x):
        t = self._axes(x)
        return [1, 1j] @ (self.m * t + self.excess * (np.clip(t, self.lo, self.hi) - self.zero)) * self.turn

    def prox(self, x, step):
        z, steep = self._axes(x), step * self.excess
        inner = np.clip((z + steep * self.zero) / (1 + step * self.m + steep), self.lo, self.hi)
        return [1, 1j] @ ((z - steep * (inner - self.zero)) / (1 + step * self.m)) * self.turn

    def value(self, x):
        t = self._axes(x)
        inner = np.clip(t, self.lo, self.hi)
        return (self.m * t**2 / 2 + self.excess * (inner - self.zero) * (t - (inner + self.zero) / 2)).sum(axis=0)


class Wavy:
    """x² + 3 sin² x in each coordinate, which is 8-smooth and has the constant 1/32 (Karimi et al., 2016), scaled."""

    def __init__(self, L):
        self.scale = L / 8

    def grad(self, x):
        return self.scale * (2 * x + 3 * np.sin(2 * x.real) + 3j * np.sin(2 * x.imag))

    def value(self, x):
        return self.scale * (abs(x) ** 2 + 3 * np.sin(x.real) ** 2 + 3 * np.sin(x.imag) ** 2)


class Operator:
    """A mix of a linear member and of c + r T, with a nonexpansive T that folds the plane and turns it."""

    def __init__(self, rng, lo, hi, slopes):
        share = rng.choice([0, 0.5, 1], RUNS)
        self.linear = (1 - share) * slopes + share * (lo + hi) / 2
        self.folded, self.axis = (
            share * (hi - lo) / 2 * np.exp(2j * np.pi * rng.random(RUNS)),
            np.exp(1j * rng.random(RUNS)),
        )

    def _fold(self, x):
        return self.folded * (abs((x * self.axis).real) + 1j * (x * self.axis).imag)

    def grad(self, x):
        return self.linear * x + self._fold(x)

    def prox(self, x, step):
        y, factor = x, abs(step * self.folded / (1 + step * self.linear)).max()
        for _ in range(1 + int(math.log(1e-12) / math.log(max(factor, 1e-12)))):
            y = (x - step * self._fold(y)) / (1 + step * self.linear)
        return y


def member(rng, oracle, scale, homogeneous):
    if isinstance(oracle, PL):
        wavy = oracle.mu <= oracle.L / 256 and not homogeneous
        return Wavy(oracle.L) if wavy else Function(rng, oracle.mu, oracle.L, homogeneous)
    if oracle.has_values:
        return Function(rng, oracle.m, min(oracle.L, STEEP * scale), homogeneous)
    if isinstance(oracle, Cocoercive):
        return Operator(rng, 0, 1 / oracle.beta, (1 + np.exp(2j * np.pi * rng.random(RUNS))) / 2 / oracle.beta)
    L = min(oracle.L, oracle.mu + 3 * scale)
    return Operator(
        rng, oracle.mu, L, L * np.exp(1j * math.acos(oracle.mu / L) * rng.uniform(-1.5, 1.5, RUNS).clip(-1, 1))
    )


class Moved:
    """A member with its solution moved to `best`, where its output is `output`. It keeps the point of its last call."""

    def __init__(self, inner, best, output, noise=lambda: 0):
        self.inner, self.best, self.output, self.noise = inner, best, output, noise

    def grad(self, x):
        self.last = x - self.best
        return self.inner.grad(self.last) + self.output + self.noise()

    def prox(self, x, step):
        self.last = self.inner.prox(x - self.best - step * self.output, step)
        return self.last + self.best

    __call__, resolvent = grad, prox


def forward(f, x):
    return f.grad(x) if hasattr(f, "grad") else f(x)


def backward(f, x, step):
    return f.prox(x, step) if hasattr(f, "prox") else f.resolvent(x, step)


def random_class(rng, scale, smooth, functions):
    m = scale * 10 ** rng.uniform(-3, -0.1) * (rng.random() < 0.7)
    if functions:
        return Smooth(m, scale) if smooth or rng.random() < 0.3 else Convex(m * (rng.random() < 0.4))
    return Cocoercive(1 / scale) if rng.random() < 0.3 else Monotone(m, scale if smooth else math.inf)


def draw(rng):
    """The classes, the step as a function of the oracles, and the states at a solution with given outputs."""
    scale, functions = 10 ** rng.uniform(-2, 2), rng.random() < 0.7
    s, (a, b, c) = rng.uniform(0.1, 1.5) / scale, rng.uniform(-0.1, 0.9, 3) * (rng.random(3) < 0.8)
    smooth, rough, other = (random_class(rng, scale, k != 1, functions) for k in range(3))
    kind = str(rng.choice(["one", "one", "one", "several", "forward-backward", "splitting", "primal-dual", "network"]))
    count, same = int(rng.integers(1, 4)), lambda n: lambda x, u: [x] * n
    if kind in ("one", "several"):
        calls = 1 if kind == "one" else int(rng.integers(2, 4))
        implicit = rng.random(calls) < 0.25
        oracle = rough if implicit.all() else smooth
        if rng.random() < 0.15 and not implicit.any():
            oracle = PL(scale * rng.choice([1 / 256, 0.1, 0.5]), scale)
        pushes = rng.uniform(-0.15, 0.95, (calls + 1, count - 1)) * [1, 0.3][: count - 1]
        sizes = s * rng.uniform(-0.1, 1, (calls + 1, calls)) / calls

        def build(f):
            def following(*x):
                def mix(row, outputs):
                    moves = [w * (x[j] - x[j + 1]) for j, w in enumerate(pushes[row])]
                    return sum([*moves, *(-w * u for w, u in zip(sizes[row], outputs, strict=False))], x[0])

                outputs = []
                for call in range(calls):
                    y = mix(call, outputs)
                    outputs.append((y - backward(f, y, s)) / s if implicit[call] else forward(f, y))
                return mix(calls, outputs), *x[:-1]

            return [lambda x: following(x), lambda x, p: following(x, p), lambda x, p, q: following(x, p, q)][count - 1]

        return kind, scale, [oracle], build, same(count)
    if kind == "forward-backward":

        def build(f, h):
            def step(x, p):
                y = x + b * (x - p)
                new = backward(h, x + a * (x - p) - s * forward(f, y), s)
                return (new - c * s * (forward(f, new) - forward(f, y)) if count == 1 else new), x

            return step

        return kind, scale, [smooth, rough], build, same(2)
    if kind == "splitting":

        def build(f, h, g=None):
            def step(z):
                x = backward(f, z, s)
                return z + (1 + a) * (backward(h, 2 * x - z - (s * forward(g, x) if g else 0), s) - x)

            return step

        return kind, scale, [smooth, rough, other][: 2 + (count == 1)], build, lambda x, u: [x + s * u[0]]
    if kind == "primal-dual":
        dual = rng.uniform(0.1, 1.1) / s

        def build(f, g):
            def step(x, y):
                new = backward(f, x - s * y, s)
                v = y + dual * (new + (1 - a / 2) * (new - x))
                return new, v - dual * backward(g, v / dual, 1 / dual)

            return step

        return (
            kind,
            scale,
            [rough, smooth if count == 1 else random_class(rng, scale, False, functions)],
            build,
            lambda x, u: [x, u[1]],
        )

    def build(f, g):
        def step(x, y, p, q):
            u, v, w = x - s * forward(f, x) - p, y - s * forward(g, y) - q, 0.1 + a / 2
            return u + w * (v - u), v + w * (u - v), p + (0.1 + b / 3) * (u - v), q + (0.1 + b / 3) * (v - u)

        return step

    return kind, scale, [smooth, other], build, lambda x, u: [x, x, -s * u[0], -s * u[1]]


def normal(rng, *shape):
    return rng.normal(size=(*shape, RUNS)) + 1j * rng.normal(size=(*shape, RUNS))


def summing_to_zero(outputs):
    return outputs - outputs.mean(axis=0)


def advanced(step, states):
    states = step(*states)
    return np.array(states if isinstance(states, tuple) else [states])


def measures(rng, problem, steps):
    """Each measure after each step, per squared error at the start, on problems whose solution is not at 0."""
    kind, scale, classes, build, rest = problem
    best, outputs = normal(rng), scale * summing_to_zero(normal(rng, len(classes)))
    members = [Moved(member(rng, oracle, scale, False), best, u) for oracle, u in zip(classes, outputs, strict=True)]
    guess = outputs + scale * summing_to_zero(normal(rng, len(classes))) * rng.choice([0, 1, 10], RUNS)
    step, resting, states = build(*members), np.array(rest(best, outputs)), np.array(rest(best + normal(rng), guess))
    free = {"primal-dual": [0, 1], "network": [0, 2]}.get(kind, [0])
    size, found = (abs(states - resting)[free] ** 2).sum(axis=0), []
    for _ in range(steps):
        before, states = states[0], advanced(step, states)
        error = states[0] - resting[0]
        row = {"distance": abs(error) ** 2, "residual": abs(states[0] - before) ** 2}
        row["gradient"] = abs(sum(f.inner.grad(error) for f in members)) ** 2
        if classes[0].has_values:
            row |= {
                "value": sum(f.inner.value(error) for f in members),
                "gap": sum(f.inner.value(f.last) for f in members),
            }
        found.append({name: value / size for name, value in row.items()})
    return found


def observed_rate(rng, problem, steps=400):
    """The largest mean growth over the second half of a run, on members that look alike at every scale."""
    _, scale, classes, build, rest = problem
    step = build(*(Moved(member(rng, oracle, scale, True), 0, 0) for oracle in classes))
    states, growth = np.array(rest(normal(rng), scale * summing_to_zero(normal(rng, len(classes))))), []
    for _ in range(steps):
        states = advanced(step, states)
        if len(states) == 4:  # rounding must not feed the network's conserved sum
            states[3] = -states[2]
        growth.append(np.linalg.norm(states, axis=0) + 1e-300)
        states = states / growth[-1]
    return math.exp(np.log(growth[steps // 2 :]).mean(axis=0).max())


def observed_noise(rng, problem, steps=1500):
    _, scale, classes, build, rest = problem
    noise = lambda: normal(rng) / math.sqrt(2)  # noqa: E731
    step = build(*(Moved(member(rng, oracle, scale, True), 0, 0, noise) for oracle in classes))
    states, total = np.array(rest(np.zeros(RUNS, complex), np.zeros((len(classes), RUNS)))), 0
    for _ in range(steps):
        states = advanced(step, states)
        total = total + abs(states[0]) ** 2
    return math.sqrt(np.quantile(total, 0.75) / steps)  # the largest of all would be mostly chance


def judge(seed, pepit=False):
    """The faults of one random method, and what was proven of it."""
    rng = np.random.default_rng(seed)
    kind, _, classes, build, _ = problem = draw(rng)
    written, faults, proven, N = method(build(*classes)), [], [], int(rng.integers(1, 6))
    measure = str(rng.choice(["distance", "value", "gradient", "residual", "gap"]))
    summed, by = (
        str(rng.choice(["value", "gap"])),
        "value" if isinstance(classes[0], PL) or rng.random() < 0.2 else "distance",
    )
    questions = {
        "rate": (lambda: written.rate(by), lambda bound: observed_rate(rng, problem) <= 1.015 * bound),
        "after": (
            lambda: written.after(N, measure),
            lambda bound: measures(rng, problem, N)[-1][measure].max() <= bound * (1 + ROUNDING) + ROUNDING**2,
        ),
        "sublinear": (
            lambda: written.sublinear(summed),
            lambda bound: sum(row[summed] for row in measures(rng, problem, 150)).max() <= bound * (1 + ROUNDING),
        ),
        "noise": (written.noise, lambda bound: observed_noise(rng, problem) <= 1.25 * bound),
        "loop": (lambda: written.loop.rate(), lambda bound: observed_rate(rng, problem) <= 1.015 * bound),
    }
    results = {}
    for name in ["rate", "after", str(rng.choice(["sublinear", "sublinear", "noise", "loop"]))]:
        (ask, holds), start = questions[name], time.process_time()
        try:
            with uncapped(), warnings.catch_warnings(action="error"):
                results[name] = result = ask()
        except ValueError as error:  # a refusal must be one of ours, which says what to do
            if not any(words in str(error) for words in REFUSALS):
                raise
            continue
        faults += [f"{name} took long"] * (time.process_time() - start > 30)
        faults += [f"{name} is refuted by its own witness"] * ("false one" in result.reason)
        if result:
            proven.append(name)
            with np.errstate(all="ignore"):
                faults += [f"{name}: a run beats {result.bound}"] * (not holds(result.bound))
            with tempfile.TemporaryDirectory() as folder:
                result.save(f"{folder}/proof.json")
                faults += [f"{name} does not load"] * (not iqc.load(f"{folder}/proof.json").verify(exact=True))
    rate, loop, after = (results.get(name) for name in ("rate", "loop", "after"))
    for one, other in [(rate, loop), (loop, rate)] if by == "distance" else []:
        if one and other is not None and (other.attained or 0) > one.bound + ROUNDING:
            faults.append("the loop and the equations contradict each other")
    if pepit and after is not None and kind not in ("splitting", "primal-dual", "network") and measure != "gap":
        faults += against_pepit(after, classes, build, N, measure, proven)
    return faults, [kind, *proven, *(f"{name} asked" for name in results)]


REFUSALS = ("has no loop", "no values", "ask for the", "only proximal", "many minimizers")


def against_pepit(result, classes, build, N, measure, proven):
    from methods import by_pepit

    if isinstance(classes[0], PL):
        return []
    with warnings.catch_warnings(action="ignore"):
        try:
            value = by_pepit(classes, build, N, measure)
        except Exception:  # its solver gave up
            return []
    if value is None or not 1e-4 < value < 1e4:  # beyond these its solver's tolerance decides
        return []
    proven.append("compared with PEPit")
    largest = max(value, result.attained)  # its solver may stop short of what a real member reaches
    agrees = result and 0.995 * value <= result.bound <= 1.005 * largest
    return [] if agrees else [f"after: {result.bound}, PEPit {value}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--pepit", action="store_true")
    options, counts = parser.parse_args(), Counter()
    for seed in range(options.first, options.last):
        try:
            faults, seen = judge(seed, options.pepit)
        except Exception as error:
            faults, seen = [f"crash: {error!r}"], []
        counts.update([*seen, *["faults"] * len(faults)])
        for fault in faults:
            print(f"seed {seed} ({seen[:1]}): {fault}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
