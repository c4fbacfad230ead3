"""Time every public question beside what it is compared with, in one run, on fresh seeded inputs.

    python benchmarks/speed.py [SECTION ...] [--seed N] [--models FOLDER]

Our times are for default settings, with the check and the witness included. All times are CPU time on one thread.
FOLDER holds .npz files with the arrays A, B, C, LQG gains K and L, and an output scale c.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import control as ct
import engineering_models
import numpy as np
import public_calls
import slycot
from physical_models import MODELS
from plain_lmi import plain_gain
from random_loops import BLOCKS, norm, random_loop, stable_plant
from threadpoolctl import threadpool_limits

import iqc_control as iqc


def timed(function, *arguments, **keywords):
    start = time.process_time()
    value = function(*arguments, **keywords)
    return time.process_time() - start, value


def show(seconds):
    return f"{1000 * seconds:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def gap(result):
    """How far a bound is from what is attained."""
    if not result:
        return "not proven"
    if result.attained is None:
        return "-"
    ours, theirs = (1 - x if result.question == "rate" else x for x in (result.bound, result.attained))
    return f"{abs(ours / theirs - 1):.2%}"


def parameter_plant(rng, states, count=3, dt=0, size=0.6, kind="plain"):
    """A plant with `count` parameter channels of loop gain `size`, and one performance channel."""
    A, B, C, D = stable_plant(rng, kind, states, count + 1, count + 1, dt)
    C[:count] *= size / norm(A, B[:, :count], C[:count], 0 * D[:count, :count], dt)
    return ct.ss(A, B, C, 0 * D, dt)


def parameters(G, question="gain"):
    return getattr(iqc.Feedback(G, [iqc.Parameter(-1, 1)] * (G.ninputs - 1)), question)()


def plain(rng, options):
    """gain() with three real parameters, beside first-order D-G multipliers in cvxpy with Clarabel."""
    header("states", "loops", "cvxpy", "ours", "ratio at equal accuracy", "loops where ours is tighter", "ratio there")
    for states, count in ((6, 31), (20, 21), (40, 9)):
        equal, tighter = [], []
        for _ in range(count):
            G = parameter_plant(rng, states)
            theirs, value = timed(plain_gain, G, [1, 1, 1], 1.0)
            ours, result = timed(parameters, G)
            assert result.bound <= (value or math.inf) * 1.002, "ours must be at least as tight"
            (equal if (value or math.inf) <= result.bound * 1.001 else tighter).append((theirs, ours))
        ratios = [f"{median(a / b for a, b in part):.1f}x" if part else "-" for part in (equal, tighter)]
        times = (show(median(column)) for column in zip(*equal + tighter, strict=True))
        row(states, count, *times, ratios[0], len(tighter), ratios[1])


def engineering(rng, options):
    """Models whose parameters are each used several times."""
    header("model", "states", "parameters", "channels", "gain()", "gap", "margin()", "gap")
    for name, model in engineering_models.MODELS.items():
        answers = [timed(getattr(model.loop(), question)) for question in ("gain", "margin")]
        loop = answers[0][1].loop
        row(name, len(loop.plant.A), len(model.ranges), loop.nv, *(c for t, r in answers for c in (show(t), gap(r))))


def physical(rng, options):
    """Physical models, beside the peak gains of 1,000 random members in python-control (timed on 100)."""
    header("model", "states", "parameters", "channels", "members", "their worst", "gain()", "gap", "margin()", "gap")
    for name, model in MODELS.items():
        loop = model.loop()
        sampling, worst = timed(max, (ct.linfnorm(member)[0] for member in model.members(rng, 100)))
        answers = [timed(question) for question in (loop.gain, partial(loop.margin, of=list(model.parameters)))]
        bound = answers[0][1].bound or math.inf
        assert worst <= bound, "a member beats the bound"
        sizes = len(loop.plant.A), len(model.parameters), loop.nv
        row(
            name,
            *sizes,
            show(10 * sampling),
            f"{worst / bound:.0%}",
            *(c for t, r in answers for c in (show(t), gap(r))),
        )


def many(rng, options):
    """gain() on 20 states as parameters are added or repeated, beside slycot.ab13md on 200 frequencies (timed on 2)."""
    header("parameters", "uses of each", "gain()", "gap", "peak memory", "ab13md")
    for count, uses in ((5, 1), (10, 1), (20, 1), (50, 1), (2, 2), (2, 5), (2, 10), (1, 20)):
        G, blocks = parameter_plant(rng, 20, count * uses, size=0.9), [iqc.Parameter(-1, 1, size=uses)] * count
        seconds, result = timed(iqc.Feedback(G, blocks).gain)
        tracemalloc.start()
        iqc.Feedback(G, blocks).gain()
        memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes, kinds = np.ones(G.ninputs, int), np.r_[np.ones(G.ninputs - 1, int), 2]  # it has no repeated blocks
        theirs = sum(timed(slycot.ab13md, G(1j * omega), sizes, kinds)[0] for omega in (0.5, 2))
        row(count, uses, show(seconds), gap(result), f"{memory / 2**20:.0f} MiB", show(100 * theirs))


def lqg_loop(path):
    """A model under its controller, with each actuator's gain uncertain by 40% and a disturbance on the first."""
    A, B, C, K, L, c = (np.load(path)[key] for key in "ABCKLc")
    actuators = np.vstack([B, 0 * B])
    outputs = np.vstack([np.hstack([0 * K, -0.4 * K]), np.hstack([c * C[:1], 0 * C[:1]])])
    return ct.ss(
        np.block([[A, -B @ K], [L @ C, A - B @ K - L @ C]]), np.hstack([actuators, actuators[:, :1]]), outputs, 0
    )


def large(rng, options):
    """Large loops, beside control.linfnorm of the nominal loop."""
    plants = {f"random, {n} states": lambda n=n: parameter_plant(rng, n, 2) for n in (240, 500, 1000)}
    plants["lightly damped, 240 states"] = lambda: parameter_plant(rng, 240, 2, kind="lightly damped")
    plants["discrete, 300 states"] = lambda: parameter_plant(rng, 300, 2, dt=1)
    paths = [path for path in sorted(options.models.glob("*.npz")) if "K" in np.load(path)]
    plants |= {path.stem: lambda path=path: lqg_loop(path) for path in paths}
    header("loop", "states", "linfnorm", "gain()", "ratio", "gap", "margin()", "ratio", "gap")
    for name, make in plants.items():
        G = make()
        nominal, _ = timed(ct.linfnorm, G[G.noutputs - 1, G.ninputs - 1])
        answers = (timed(parameters, G, question) for question in ("gain", "margin"))
        row(name, G.nstates, show(nominal), *(c for t, r in answers for c in (show(t), f"{t / nominal:.1f}x", gap(r))))


def rates(rng, options):
    """Rates of momentum methods, from the call that names one, beside AutoLyap with Clarabel; best of three."""
    import autolyap.algorithms as named
    from methods import by_autolyap

    def best(function, *arguments):
        return min((timed(function, *arguments) for _ in range(3)), key=lambda run: run[0])

    ours, jitter = iqc.algorithms, lambda ratios: np.array(ratios) * rng.uniform(1, 1.5, len(ratios))
    cases = [("Nesterov", L, ours.nesterov, named.NesterovConstant(1, L)) for L in jitter(10.0 ** np.r_[1:5, 6, 8])]
    cases += [("triple momentum", L, ours.triple_momentum, named.TripleMomentum(1, L)) for L in jitter([10, 1e4])]
    for L in jitter([3, 10]):
        root = math.sqrt(L)
        theirs = named.HeavyBallMethod(4 / (root + 1) ** 2, ((root - 1) / (root + 1)) ** 2)
        cases.append(("heavy ball", L, ours.heavy_ball, theirs))
    header("method", "L/m", "AutoLyap", "its rate", "ours", "our rate", "gap", "ratio")
    for name, L, method, theirs in cases:
        with warnings.catch_warnings(action="ignore"):
            slow, rho = best(by_autolyap, [ours.Smooth(1, L)], theirs)
        seconds, result = best(lambda L=L, method=method: method(1, L).rate())
        rates = f"{rho:.6f}" if rho else "none", show(seconds), f"{result.bound:.6f}"
        row(name, f"{L:.3g}", show(slow), *rates, gap(result), f"{slow / seconds:.1f}x")


def blocks(rng, options):
    """Every question and block: median ms of the proofs for three 6-state loops, continuous / discrete."""

    def milliseconds(loops, question):
        answers = (timed(getattr(iqc.Feedback(loop.G, loop.delta), question)) for loop in loops)
        try:
            times = [seconds for seconds, result in answers if result]
        except ValueError:  # margin() of a block that cannot grow
            times = []
        return f"{1000 * median(times):.0f}" if times else "-"

    questions = ("analyze", "margin", "gain", "rate", "h2", "peak")
    header("block", *questions)
    for name in BLOCKS:
        loops = [[random_loop(rng, [name], "plain", 6, dt, 0.8).loop for _ in range(3)] for dt in (0, 0.1)]
        row(name, *(" / ".join(milliseconds(part, question) for part in loops) for question in questions))


def saturated_loop(rng, states):
    """A plant with one unstable mode, under a saturated linear-quadratic regulator."""
    A, B, _, _ = stable_plant(rng, "plain", states - 1, 1, 1, 0)
    A, B = np.pad(A, (1, 0)), np.vstack([rng.normal(size=(1, 1)), B])
    A[0, 0] = rng.uniform(0.1, 0.5)
    return iqc.Feedback(ct.ss(A, B, -ct.lqr(A, B, np.eye(states), 1)[0], 0), iqc.Saturation(1))


def delayed_loop(rng, states, dt):
    """Three parameters, and a delay whose channel has half their gain."""
    G = parameter_plant(rng, states, 4, dt)
    G = ct.ss(G.A, G.B, G.C * np.array([[1], [1], [1], [0.5], [1]]), 0, dt)
    return iqc.Feedback(G, [iqc.Parameter(-1, 1)] * 3 + [iqc.Delay(3 if dt else 0.3)])


def corners(rng, options):
    """Inputs that are large in one respect."""

    def loop(states, delta, dt=0, size=0.6):
        return iqc.Feedback(parameter_plant(rng, states, sum(block.nv for block in delta), dt, size), delta)

    one, mixed = iqc.Parameter(-1, 1), [iqc.Parameter(-1, 1), iqc.SlopeRestricted(0, 1)]
    slow = ct.tf([-0.004], [1, -0.9995], True)
    saturated = iqc.Feedback(ct.ss([[0.5, 1], [0, -1]], [[0], [1]], [[-4, -3]], 0), iqc.Saturation(1))
    work = {
        "gain(), 10 parameters, 20 states": loop(20, [one] * 10).gain,
        "gain(), 20 parameters, 20 states": loop(20, [one] * 20).gain,
        "gain(), 20 mixed blocks, 20 states": loop(20, [*mixed, iqc.Dynamics(1), iqc.Sector(-1, 1)] * 5).gain,
        "gain(), a parameter repeated 6 times": loop(12, [iqc.Parameter(-1, 1, size=6)]).gain,
        "margin(), a parameter repeated 6 times": loop(12, [iqc.Parameter(-1, 1, size=6)]).margin,
        "margin(), a delay of 200 steps": iqc.Feedback(slow, iqc.Delay(200)).margin,
        "rate(), a delay of 200 steps": iqc.Feedback(slow, iqc.Delay(200)).rate,
        "rate(), 300 states": loop(300, mixed).rate,
        "rate(), 300 states, discrete": loop(300, mixed, 1).rate,
        "hard test, 300 states": lambda big=loop(300, mixed): big.analyze("hard"),  # noqa: B008
        "h2(), 100 states": loop(100, [one]).h2,
        "peak(), 100 states": loop(100, [one]).peak,
        "region(), 2 states": saturated.region,
        "region(), 40 states": saturated_loop(rng, 40).region,
        "peak(), 3 parameters and a delay, 20 states": delayed_loop(rng, 20, 0).peak,
        "the same in discrete time": delayed_loop(rng, 20, 1).peak,
    }
    table(work)


def table(work):
    header("work", "time", "gap to attained")
    for name, question in work.items():
        seconds, result = timed(question)
        row(name, show(seconds), gap(result))


def methods(rng, options):
    """Rates of random methods and of jump systems with one sector."""
    algorithms = iqc.algorithms

    def classes(count):
        terms = [(100, 1 / (100 * count), 0, L) for L in np.linspace(10, 20, count)]
        return algorithms.saga(100 * count, 1, 10, 1 / 80, classes=terms)

    def jumps(states, modes, markov):
        A = rng.normal(size=(modes, states, states)) * 0.6 / math.sqrt(states)
        B, C = rng.normal(size=(states, 1)) / states, rng.normal(size=(1, states))
        chances = (
            {"transition": rng.dirichlet(np.ones(modes), modes)} if markov else {"probabilities": [1 / modes] * modes}
        )
        return iqc.JumpSystem([ct.ss(a, B, C, 0, 1) for a in A], iqc.Sector(0, 0.3), **chances)

    work = {f"SAG, n = {n}": algorithms.sag(n, 1, 10, 1 / 160).rate for n in (10, 10**6)}
    work |= {f"IAG, n = {n}": algorithms.iag(n, 1, 10, 0.05 / n).rate for n in (16, 10**6)}
    work |= {f"SAGA, {count} classes of terms": classes(count).rate for count in (4, 8)}
    work["SGD floor"] = algorithms.sgd(1, 10, 0.01).floor
    work["tune(), heavy ball"] = lambda: algorithms.tune(partial(algorithms.heavy_ball, 1, 10), 0.1, 0.2).result
    for states, modes, markov in ((2, 2, False), (6, 8, True), (20, 2, False)):
        work[f"{states} states, {modes} {'Markov' if markov else 'independent'} modes"] = jumps(
            states, modes, markov
        ).rate
    table(work)


def growth(rng, options):
    """Time and memory of gain() at ten times the size."""
    header("states", "time", "peak memory")
    for states in (10, 100, 1000):
        G = parameter_plant(rng, states, 2)
        seconds, _ = timed(parameters, G)
        tracemalloc.start()
        parameters(G)
        row(states, show(seconds), f"{tracemalloc.get_traced_memory()[1] / 2**20:.0f} MiB")
        tracemalloc.stop()


def calls(rng, options):
    """The other public calls, on a chain of 2 masses and on one of 19, about the most that region() takes."""
    header("call", "5 states", "gap", "39 states", "gap")
    small, big = (public_calls.calls(rng, masses) for masses in (2, 19))
    for name in small:
        answers = (timed(work[name]) for work in (small, big))
        row(name, *(c for t, r in answers for c in (show(t), gap(r) if isinstance(r, iqc.Result) else "")))


def others(rng, options):
    """Factorizations, modelling, saving and importing."""
    header("work", "time")
    for dt in (0, 1):
        for order in (4, 40):
            A, B, C, _ = stable_plant(rng, "plain", order, 2, 2, dt)
            psi = ct.ss(A, B, 0.3 * C / norm(A, B, C, np.zeros((2, 2)), dt), np.eye(2), dt)
            for name in ("split", "j_spectral", "is_pn"):
                Pi = iqc.Multiplier.from_factors(psi, np.diag([1, -1]), 1)
                row(f"{name}(), order {order}, dt = {dt}", show(timed(getattr(Pi, name))[0]))

    def chain(count):
        masses = [iqc.Parameter(1, 2, name=f"m{i}") for i in range(count)]
        parts = [iqc.tf([1], [m, 1, 1], inputs=f"y{i}", outputs=f"y{i + 1}") for i, m in enumerate(masses)]
        return iqc.interconnect(parts, inputs="y0", outputs=f"y{count}")

    for count in (2, 20):
        row(f"interconnect(), {count} uncertain parts", show(min(timed(chain, count)[0] for _ in range(2))))
    with tempfile.TemporaryDirectory() as folder:
        for states in (6, 300):
            result, path = parameters(parameter_plant(rng, states)), Path(folder) / "proof"
            work = {"save()": lambda r=result, p=path: r.save(p), "load()": lambda p=path: iqc.load(p)}
            work["verify(exact=True)"] = lambda r=result: r.verify(exact=True)
            for name, call in work.items():
                row(f"{name}, {states} states", show(timed(call)[0]))
    for name, code in (
        ("import iqc_control", "import iqc_control"),
        ("and first use", "from iqc_control import Feedback"),
    ):
        script = f"import control, time; t = time.process_time(); {code}; print(time.process_time() - t)"
        runs = (subprocess.run([sys.executable, "-c", script], capture_output=True, check=True) for _ in range(3))
        row(f"{name}, beyond import control", show(min(float(run.stdout) for run in runs)))


SECTIONS = {
    section.__name__: section
    for section in (engineering, physical, many, plain, large, rates, blocks, corners, calls, methods, growth, others)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--seed", type=int, default=int(time.time()) % 10**6)
    parser.add_argument("--models", type=Path, default=Path("no models"))
    options = parser.parse_args()
    print(f"seed {options.seed}")
    for name in iqc.__all__:  # submodules load on first use, which `others` times
        getattr(iqc, name)
    warm = parameter_plant(np.random.default_rng(0), 4)
    parameters(warm), plain_gain(warm, [1, 1, 1], 1.0)
    with threadpool_limits(1):
        for name in options.sections or SECTIONS:
            print(f"\n{SECTIONS[name].__doc__}")
            SECTIONS[name](np.random.default_rng(options.seed), options)
