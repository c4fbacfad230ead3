"""Questions about written models, and what python-control says of a member for each."""

import contextlib
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import control as ct
import numpy as np
import scipy.linalg
import simulated
from scipy.optimize import brentq
from written_models import CONSTANT, ELEMENTS, NODES, WITHOUT_RATE, Model, moves, written_model

import iqc_control as iqc

MEMBERS = 8
MOST_GROWTH = 30
"""A margin's members are drawn up to this factor. Far beyond it python-control's own results lose their digits."""
ROUNDING, SAMPLING = 1e-6, 2e-2
"""The relative errors of a norm, and of a value that is read from a sampled response."""


class Case(NamedTuple):
    model: Model
    way: str
    start: str
    end: str
    keywords: dict

    def closed(self, values):
        G = self.model.member(values, self.start, self.end)
        A, scale = scipy.linalg.matrix_balance(G.A, permute=False)
        return ct.ss(A, G.B / scale.diagonal()[:, None], G.C @ scale, G.D, G.dt)

    def growth(self, name, factor):
        return factor if name in self.keywords.get("of", [name]) else 1.0

    def drawn(self, rng, factor=1.0):
        """A constant member of the blocks grown by a factor."""
        model = self.model
        return {key: x.draw(rng, self.growth(key, factor), model.dt, model.speed) for key, x in model.unknowns.items()}

    def network(self, values):
        return self.model.network(values, self.start, self.end)

    def omega(self, result):
        """A frequency that matters, per time unit or step."""
        found = getattr(result.witness, "frequency", None)
        return (found if found and found < 1e3 * self.model.speed else self.model.speed) * (self.model.dt or 1)


class Answer(NamedTuple):
    """A result, the case that it is about, and what else the question gave."""

    result: iqc.Result
    case: Case
    more: object = None


def decay(G):
    """Of the slowest pole, per time unit."""
    return -math.log(max(abs(G.poles()).max(), 1e-300)) / G.dt if G.dt else -G.poles().real.max()


def rate(case, G):
    return math.exp(-decay(G) * G.dt) if G.dt else decay(G)


def gain(case, G):
    """`control.linfnorm` may stop at the feedthrough, so a grid backs it up."""
    grid = frequencies(case, G)
    k = abs(response(G, grid)).argmax()
    return max(
        ct.linfnorm(G)[0], abs(response(G, np.linspace(*grid[[max(k - 1, 0), min(k + 1, len(grid) - 1)]]))).max()
    )


def h2(case, G):
    return math.inf if G.D.any() and not G.dt else math.sqrt(max(_variance(G), 0))


def _variance(G):
    solve = scipy.linalg.solve_discrete_lyapunov if G.dt else scipy.linalg.solve_continuous_lyapunov
    return (G.D @ G.D.T + G.C @ solve(G.A, G.B @ G.B.T * (1 if G.dt else -1)) @ G.C.T).item()


def step(G):
    """The step response at times that reach past its end, or as far as half a million samples do."""
    ringing = [abs(pole) for pole in G.poles() if abs(pole) < 1000 * decay(G) or pole.imag > -4 * pole.real]
    dt = G.dt or min(2e-3 / decay(G), 0.05 / max(ringing))
    times = dt * np.arange(min(int(12 / decay(G) / dt) + 50, 2**19))
    sampled, x = G if G.dt else ct.c2d(G, dt), np.zeros((G.nstates, 1))
    power, held = sampled.A, sampled.B
    while x.shape[1] < len(times):  # each pass doubles the response
        x, held, power = np.hstack([x, power @ x + held]), power @ held + held, power @ power
    return times, (G.C @ x + G.D)[0, : len(times)]


def peak_to_peak(case, G):
    return case.keywords["amplitude"] * abs(np.diff(step(G)[1], prepend=0)).sum()


def overshoot(case, G):
    return 100 * max((step(G)[1] / G.dcgain().real).max() - 1, 0)


def settling_time(case, G):
    times, y = step(G)
    return times[abs(y / G.dcgain().real - 1) > 0.02].max(initial=-G.dt) + G.dt


def frequencies(case, G):
    """A grid that holds each resonance."""
    poles, top = np.log(G.poles() + 1e-300 + 0j) / G.dt if G.dt else G.poles(), math.pi / G.dt if G.dt else math.inf
    near = abs(poles.imag)[:, None] + poles.real[:, None] * np.linspace(-3, 3, 31)
    return np.unique(np.r_[case.model.speed * np.geomspace(1e-5, 1e3, 300), near[near > 0]].clip(max=top))


def response(G, omega):
    points = np.exp(1j * G.dt * np.atleast_1d(omega)) if G.dt else 1j * np.atleast_1d(omega)
    return (G.C @ np.linalg.solve(points[:, None, None] * np.eye(G.nstates) - G.A, G.B[None]) + G.D).ravel()


def band_gain(case, G):
    return abs(response(G, frequencies(case, G).clip(*case.keywords["band"]))).max()


def disk_margin(case, G):
    """G is -T at the break point."""
    return 1 / gain(case, G + (1 + case.keywords["skew"]) / 2)


def crossings(case, G, distance):
    """The frequencies at which a function of the loop gain L is 0, and L there. G is -L / (1 + L)."""

    def L(omega):
        return 1 / (1 + response(G, omega)) - 1

    grid = frequencies(case, G)
    changes = np.flatnonzero(np.diff(np.sign(distance(L(grid)))))
    found = np.array([brentq(lambda x: distance(L(x))[0], *grid[k : k + 2], xtol=1e-300, disp=False) for k in changes])
    return found, L(found)


def critical_gains(case, G):
    ends = 1 / (1 + response(G, [0, math.pi / G.dt if G.dt else 0])) - 1
    L = np.r_[crossings(case, G, np.imag)[1], ends]
    return -1 / L.real[(L.real < 0) & (abs(L.imag) < -1e-6 * L.real) & (abs(L) > 1e-7) & (abs(L) < 1e7)]


def gain_up(case, G):
    return (gains := critical_gains(case, G))[gains > 1].min(initial=math.inf)


def gain_down(case, G):
    return (gains := critical_gains(case, G))[gains < 1].max(initial=0)


def phase_margin(case, G):
    return abs(np.angle(-crossings(case, G, lambda L: abs(L) - 1)[1], deg=True)).min(initial=math.inf)


def delay_margin(case, G):
    omega, L = crossings(case, G, lambda L: abs(L) - 1)
    delay = (np.angle(-L) % (2 * math.pi) / omega).min(initial=math.inf)
    return delay if not G.dt or case.model.constant else math.inf  # else whole steps count


class Kind(NamedTuple):
    """A question: how often it is asked, how, and the value of one member that its bound holds for."""

    share: float
    ask: Callable
    measure: Callable | None = None
    keywords: Callable = lambda rng, model: {}
    error: float = ROUNDING
    constant: bool = False
    """Whether it needs linear time-invariant blocks."""
    cells: bool = True
    """Whether it takes `engine="cells"`."""
    lower: bool = False
    """Whether the bound is one from below on the measure."""
    growth: Callable = lambda bound: 1.0
    """The factor on the blocks for which a bound holds."""
    limit: Callable = lambda case, bound: bound
    """What it promises of the measure there."""
    broken: bool = False
    """Whether it is asked at a break point."""
    device: bool = False
    """Whether it needs one."""
    goal: str = ""
    """Its name as the goal of a design, if it can be one."""
    fault: Callable | None = None
    """Judges an `Answer`, in place of `measure`."""


def _of(rng, model):
    names = [name for name, unknown in model.unknowns.items() if unknown.lo < unknown.hi]
    names = [name for name in names if model.unknowns[name].kind != "device"]
    return {"of": [str(rng.choice(names))]} if names and rng.random() < 0.4 else {}


def _band(rng, model):
    low = rng.choice([0, model.speed * 10 ** rng.uniform(-2, 0.5)])
    return {"band": (low, min(low + model.speed * 10 ** rng.uniform(-2, 1), math.pi / (model.dt or 1e-300)))}


def _classical(name, measure, **options):
    def ask(loop, engine=None, **keywords):
        return getattr(loop.stability_margins(**keywords), name)

    return Kind(0.5, ask, measure, error=1e-3, broken=True, **{"lower": True} | options)


def _gain_curve(loop, band, engine=None, **keywords):
    """Its bound is the highest value on three frequencies."""
    return replace(loop.gain_curve(np.linspace(*band, 3), **keywords).result, witness=None)


def _crossing(rng, model):
    """A frequency at which python-control finds a pole, with the growth of the blocks that its member needs."""
    case, seed = Case(model, "", "r", "y", {}), rng.integers(2**32)

    def closed(factor):
        return case.closed(case.drawn(np.random.default_rng(seed), factor))

    factors = np.geomspace(0.1, MOST_GROWTH, 12)
    exact = not any(x.kind == "delay" for x in model.unknowns.values())  # there a delay is no function of the factor
    for lo, hi in pairwise(factors if exact else ()):
        if decay(closed(lo)) > 0 > decay(closed(hi)):
            factor = brentq(lambda x: decay(closed(x)), lo, hi, xtol=1e-300, disp=False)
            poles = np.log(closed(factor).poles() + 1e-300 + 0j) / model.dt if model.dt else closed(factor).poles()
            pole, finite = poles[poles.real.argmax()], abs(poles).max() < 1e6 * model.speed  # or else a mass is 0
            if finite and abs(pole.real) < 1e-9 * model.speed:
                return abs(pole.imag), factor
    return None


def _frequencies(rng, model):
    omega, factor = model.speed, math.inf
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):  # a mass may pass through 0
        omega, factor = _crossing(rng, model) or (omega, factor)
    return {"omega": None if rng.random() < 0.1 else [omega, 0, model.speed * rng.uniform(0.1, 3)], "factor": factor}


def _mu(loop, factor, engine=None, inputs=None, outputs=None, **keywords):
    curve = loop.mu(**keywords)
    return curve.result, curve


def _false_mu(answer, rng):
    """Each witness has a pole at its frequency, and the member of `_crossing` is no smaller than the bound allows."""
    (_, case, curve), (omega, factor) = answer, map(answer.case.keywords.get, ("omega", "factor"))
    if omega and (bound := curve.bound[abs(curve.omega - omega[0]).argmin()]) * factor < 1 - 1e-4:
        return f"a member has mu = {1 / factor} at {omega[0]}, past {bound}"
    for k in rng.permutation(np.flatnonzero(curve.attained * MOST_GROWTH > 1))[:3]:
        values, model = {key: _plain(x) for key, x in curve.witness_at(k).named.items()}, case.model
        if not all(model.unknowns[key].holds(x, 1 / curve.attained[k], model.dt) for key, x in values.items()):
            return f"the witness {values} is outside its set"
        if not any(model.unknowns[key].kind == "delay" and x * curve.omega[k] > 8 for key, x in values.items()):
            with contextlib.suppress(ZeroDivisionError, ValueError):  # it is ill-posed
                G = case.closed(values)
                point = np.exp(1j * curve.omega[k] * G.dt) if G.dt else 1j * curve.omega[k]
                near = 1e-3 * (1 if G.dt else max(model.speed, abs(point)))
                if abs(G.poles() - point).min() > near and abs(G.poles()).max() < 1e6 * max(model.speed, 1):
                    return f"the witness {values} has no pole at {point}, but {G.poles()}"
    return None


def _sensitivity(loop, **keywords):
    result = loop.gain(**keywords)
    return result, result.sensitivity() if result else {}


def _false_costs(answer, rng):
    """With one block halved, no member is much above what its cost leaves of the gain."""
    result, case, costs = answer
    for key, cost in costs.items():
        for _ in range(2):
            values = case._replace(keywords={"of": [key]}).drawn(rng, 0.5)
            if (value := gain(case, case.closed(values))) > result.bound * (1 - cost) * (1 + 2 * SAMPLING):
                return f"{key} costs {cost} of {result.bound}, but the member {values} reaches {value}"
    return fault("gain", answer, rng)


def _shape(rng, model):
    return {"shape": {"x0": 10 ** rng.normal()}} if model.has_states else {}


def _false_region(answer, rng):
    """The ends of the proven interval of x0 do not diverge."""
    result, case, _ = answer
    if not (case.keywords and result):
        return None
    states, start = (label for label in result.loop.G.state_labels if label[1:].isdigit()), case.keywords["shape"]["x0"]
    states = [result.loop.G.state_labels.index(label) for label in sorted(states)]
    for values in _moving(case, rng, 1.0):
        if found := simulated.false_region(case.network(values), [start * min(result.bound, 1e6)], case.omega(result)):
            return f"{found} with {values}"
    if result.witness is None:
        return None
    network = case.network({key: _plain(x) for key, x in result.witness.named.items()})
    return simulated.false_witness(network, "region", result, case.omega(result), None, states)


def _method(name):
    return lambda loop, **keywords: getattr(loop, name)(**keywords)


KINDS = {
    "analyze": Kind(2, _method("analyze")),
    "margin": Kind(4, _method("margin"), keywords=_of, growth=float, goal="margin"),
    "disk margin": Kind(
        2,
        _method("disk_margin"),
        disk_margin,
        lambda rng, model: {"skew": rng.choice([0, 0, -1, 1, 0.3])},
        lower=True,
        broken=True,
        goal="disk_margin",
    ),
    "gain up": _classical("gain_up", gain_up),
    "gain down": _classical("gain_down", gain_down, lower=False),
    "phase margin": _classical("phase", phase_margin, constant=True),
    "delay margin": _classical("delay", delay_margin),
    "robust performance": Kind(
        2, _method("robust_performance"), gain, growth=lambda bound: 1 / bound, goal="robust_performance"
    ),
    "performance margin": Kind(
        1,
        _method("margin"),
        gain,
        lambda rng, model: _of(rng, model) | {"gain": rng.choice([1.5, 3, 10])},
        growth=float,
        limit=lambda case, bound: case.keywords["gain"],
    ),
    "gain in a band": Kind(2, _method("gain"), band_gain, _band, SAMPLING, constant=True),
    "gain curve": Kind(
        1,
        _gain_curve,
        lambda case, G: abs(response(G, np.linspace(*case.keywords["band"], 3))).max(),
        _band,
        constant=True,
    ),
    "mu": Kind(2, _mu, keywords=_frequencies, constant=True, fault=_false_mu),
    "gain": Kind(4, _method("gain"), gain, goal="gain"),
    "sensitivity": Kind(1, _sensitivity, fault=_false_costs),
    "rate": Kind(3, _method("rate"), rate, goal="rate"),
    "region": Kind(1, _method("region"), keywords=_shape, cells=False, device=True, fault=_false_region),
    "local gain": Kind(
        1,
        _method("gain"),
        gain,
        lambda rng, model: {"energy": 10 ** rng.normal(-1) / model.speed},
        cells=False,
        device=True,
    ),
    "h2": Kind(1, _method("h2"), h2, cells=False, goal="h2"),
    "peak": Kind(0.5, _method("peak"), h2, cells=False),
    "peak to peak": Kind(
        1, _method("peak"), peak_to_peak, lambda rng, model: {"amplitude": 10 ** rng.normal()}, SAMPLING, cells=False
    ),
    "overshoot": Kind(
        0.5, lambda loop, **k: loop.step_info(**k).overshoot, overshoot, error=SAMPLING, constant=True, cells=False
    ),
    "settling time": Kind(
        0.5,
        lambda loop, **k: loop.step_info(**k).settling_time,
        settling_time,
        error=SAMPLING,
        constant=True,
        cells=False,
    ),
}


DESIGNS = ("tune", "synthesize")
DESIGNED = 0.06
"""The share of the possible goals for which the controller is designed first."""


def question_of(seed, only=None):
    """The question's name; and whether a design comes first, and which."""
    rng = np.random.default_rng([seed, 4])
    names = [name for name, kind in KINDS.items() if only not in DESIGNS or kind.goal]
    names = ["gain", "robust performance"] if only == "synthesize" else names
    shares = np.array([KINDS[name].share for name in names])
    name = only if only in KINDS else str(rng.choice(names, p=shares / shares.sum()))
    if only or not KINDS[name].goal or rng.random() > DESIGNED:
        return name, only if only in DESIGNS else None
    return name, "synthesize" if name in ("gain", "robust performance") and rng.random() < 0.7 else "tune"


def written_case(seed, name, design=None):
    rng, kind = np.random.default_rng([seed, 2]), KINDS[name]
    constant = kind.constant or rng.random() < 0.6
    elements = CONSTANT if constant else ELEMENTS
    if name in ("rate", "peak to peak", "overshoot", "settling time"):
        elements = [element for element in elements if element not in WITHOUT_RATE]
    model = written_model(rng, elements, 12 if kind.cells and constant and not design else 2, kind.device)
    way = str(rng.choice(["feedback", "quotient", "signals", "signals", "minreal"]))
    start, end = str(rng.choice(["r", "r", "a", "u"])), str(rng.choice(NODES[:4] if kind.cells else ["y"]))
    if kind.broken:
        way, start = "signals", (end := str(rng.choice(["u", "a", "y"])))
    elif design or name == "region":
        way, start, end = "signals", "a", "y"
    elif way == "quotient":
        start, end = "r", "m"
    keywords = kind.keywords(rng, model)
    if constant and kind.cells and not design and rng.random() < 0.4:
        small = len(model.unknowns) < 4 and not kind.constant
        keywords["engine"] = str(rng.choice(["cells", "cells", "frequency" if small else "cells"]))
    return Case(model, design or way, start, end, keywords)


def ask(name, case, effort):
    if case.way in DESIGNS:
        return _designed(KINDS[name], case, effort)
    loop, signals = case.model.loop(case.way, case.start, case.end)
    signals = {"at": case.start} if KINDS[name].broken else signals
    found = KINDS[name].ask(loop, **signals, **case.keywords, effort=effort)
    return Answer(found[0], case, found[1]) if isinstance(found, tuple) else Answer(found, case)


def _designed(kind, case, effort):
    """The design's result is about the model with the new controller."""
    model, K = case.model, case.model.controller
    if case.way == "tune":
        free = iqc.Tunable(1, name="k") * K + iqc.Tunable(0, name="p") * abs(K(2j))
        loop, signals = model._replace(controller=free).loop("signals", case.start, case.end)
        signals = {"at": case.start} if kind.broken else signals if kind.measure in (gain, h2) else {}
        limits = [iqc.Goal("gain", inputs="r", outputs="e", at_most=2.5, effort=effort)] * (kind.measure is not gain)
        design = loop.tune(iqc.Goal(kind.goal, **signals, **case.keywords, effort=effort), *limits, effort=effort)
        K = design.values["k"] * K + design.values["p"] * abs(K(2j))
    else:
        plant = iqc.interconnect(model.parts()[1:], inputs=["a", "u"], outputs=["y", "e"], check_unused=False)
        design = iqc.synthesize(plant.G, plant.delta, 1, 1, objective=kind.goal, effort=effort)
        K = design.controller
    repr(design)
    return Answer(design.result, case._replace(model=model._replace(controller=ct.ss(K.A, K.B, K.C, K.D, model.dt))))


def fault(name, answer, rng):
    """What is false in an answer, if anything."""
    (result, case, _), kind = answer, KINDS[name]
    if kind.fault:
        return kind.fault(answer, rng)
    witness = result.witness and {key: _plain(x) for key, x in result.witness.named.items()}
    if witness and kind.broken:  # it names what is added at the break point too
        witness = {key: value for key, value in witness.items() if " at " not in key}
    if witness and set(witness) != set(case.model.unknowns):
        return f"the witness names {sorted(witness)}"
    constant = None if witness is None or any(map(moves, witness.values())) else witness
    return (witness and _false_witness(name, case, result, witness)) or (
        _false_bound(name, case, result, rng, constant) if result.certified else None
    )


def _lower(name, model):
    return KINDS[name].lower or (name == "rate" and not model.dt)


def _plain(member):
    return member if callable(member) else float(np.asarray(member).flat[0])


def _false_witness(name, case, result, witness):
    """A witness is a member, and does what is said of it."""
    kind, model, attained = KINDS[name], case.model, result.attained
    factor = 1.0 if attained is None else kind.growth(attained or 1e-300)
    if not factor < MOST_GROWTH:
        return None
    for key, value in witness.items():
        if not model.unknowns[key].holds(value, case.growth(key, factor), model.dt):
            return f"the witness's {key} = {value} is outside its set"
    if any(map(moves, witness.values())):
        if kind.broken and "is unstable or" not in result.reason:  # it acts together with what is added
            return None
        question = "gain" if kind.measure is gain else result.question
        said = attained and kind.limit(case, attained)
        return simulated.false_witness(case.network(witness), question, result, case.omega(result), said)
    try:
        G = case.closed(witness)
    except (ZeroDivisionError, ValueError):  # it is ill-posed
        return None if factor != 1 or "ill-posed" in result.reason else "the witness is ill-posed"
    if "is unstable or" in result.reason or (name == "margin" and attained is not None):
        speeds = abs(G.poles())
        singular = not model.dt and speeds.max() > 1e6 * model.speed
        return None if singular or decay(G) < 1e-4 * model.speed else f"the witness is stable: {G.poles()}"
    ordinary = decay(G) > 0 and (model.dt or abs(G.poles()).max() < 1e6 * model.speed)
    if kind.measure and attained is not None and 0 < attained < math.inf and ordinary:
        value, delayed = kind.measure(case, G), not model.dt and any(u.kind == "delay" for u in model.unknowns.values())
        unresolved = (name == "overshoot" and attained < 0.5) or (name == "gain down" and attained < 1e-3)
        unresolved |= kind.broken and not model.constant and name == "delay margin" and model.dt > 0
        said = kind.limit(case, attained)
        short = (value - said if _lower(name, model) else said - value) / said
        if short > (SAMPLING if delayed else max(kind.error, 1e-4)) and not unresolved:
            return f"the witness reaches {value}, not {attained}"
    return None


def _false_bound(name, case, result, rng, witness):
    kind, model, bound = KINDS[name], case.model, result.bound
    factor, limit = kind.growth(bound), kind.limit(case, bound)
    factor = min(factor, MOST_GROWTH) * (1 - ROUNDING * (factor != 1))
    drawn = [case.drawn(rng, factor) for _ in range(MEMBERS)]
    if kind.device:  # only small signals are within every energy
        small = {k: 0.0 if isinstance(x.block, iqc.Deadzone) else x.device(model.dt) for k, x in _devices(model)}
        drawn = [values | small for values in drawn]
    question = "gain" if kind.measure is gain else result.question
    sizes = {key: case.keywords.get(key) for key in ("energy", "amplitude")}
    for values in _moving(case, rng, factor):
        if found := simulated.false_bound(case.network(values), question, limit, case.omega(result), rng, **sizes):
            return f"{found} with {values}"
    approximate = not model.dt and any(x.kind == "delay" for x in model.unknowns.values())
    for values in drawn + [witness] * bool(witness and kind.growth(2) == 1):
        if not decay(G := case.closed(values)) > 0 and name != "gain curve":
            return f"the member {values} has the poles {G.poles()}"
        if kind.measure:
            value, error = kind.measure(case, G), max(ROUNDING, 1e-3 * approximate)
            if value < limit * (1 - error) if _lower(name, model) else value > limit * (1 + error) + 1e-9:
                return f"the member {values} reaches {value}, past {limit}"
    return None


def _devices(model):
    return [(key, x) for key, x in model.unknowns.items() if x.kind == "device"]


def _moving(case, rng, factor):
    """Two members that are nonlinear or vary in time, if there are any."""
    model = case.model
    for _ in range(2 * (not model.constant)):
        moving = {
            k: x.draw_moving(rng, case.growth(k, factor), model.dt, model.speed) for k, x in model.unknowns.items()
        }
        if moving := {key: x for key, x in moving.items() if x is not None}:
            yield case.drawn(rng, factor) | moving
