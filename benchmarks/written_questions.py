"""Questions about written models, and what python-control says of a member for each."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import control as ct
import numpy as np
import scipy.linalg
from scipy.optimize import brentq
from written_models import CONSTANT, ELEMENTS, NODES, Model, written_model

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
    near = abs(poles.imag)[:, None] + poles.real[:, None] * np.array([-3, -1, -0.3, 0, 0.3, 1, 3])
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


def _of(rng, model):
    names = [name for name, unknown in model.unknowns.items() if unknown.lo < unknown.hi]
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


def _method(name):
    return lambda loop, **keywords: getattr(loop, name)(**keywords)


KINDS = {
    "analyze": Kind(2, _method("analyze")),
    "margin": Kind(4, _method("margin"), keywords=_of, growth=float),
    "disk margin": Kind(
        2,
        _method("disk_margin"),
        disk_margin,
        lambda rng, model: {"skew": rng.choice([0, 0, -1, 1, 0.3])},
        lower=True,
        broken=True,
    ),
    "gain up": _classical("gain_up", gain_up),
    "gain down": _classical("gain_down", gain_down, lower=False),
    "phase margin": _classical("phase", phase_margin, constant=True),
    "delay margin": _classical("delay", delay_margin),
    "robust performance": Kind(2, _method("robust_performance"), gain, growth=lambda bound: 1 / bound),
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
    "gain": Kind(4, _method("gain"), gain),
    "rate": Kind(3, _method("rate"), rate),
    "h2": Kind(1, _method("h2"), h2, cells=False),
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


def written_case(seed, only=None):
    """The question's name and its case."""
    rng = np.random.default_rng([seed, 2])
    shares = np.array([kind.share for kind in KINDS.values()])
    name = str(rng.choice(list(KINDS), p=shares / shares.sum()))
    kind = KINDS[name := only or name]
    constant = kind.constant or rng.random() < 0.65
    elements = CONSTANT if constant else ELEMENTS
    if name in ("rate", "peak to peak", "overshoot", "settling time"):  # these have no rate
        elements = [element for element in elements if element not in ("Dynamics", "NormBounded")]
    model = written_model(rng, elements, 12 if kind.cells and constant else 2)
    way = str(rng.choice(["feedback", "quotient", "signals", "signals", "minreal"]))
    start, end = str(rng.choice(["r", "r", "a", "u"])), str(rng.choice(NODES[:4] if kind.cells else ["y"]))
    if kind.broken:
        way, start = "signals", (end := str(rng.choice(["u", "a", "y"])))
    elif way == "quotient":
        start, end = "r", "m"
    keywords = kind.keywords(rng, model)
    if constant and kind.cells and rng.random() < 0.6:
        small = len(model.unknowns) < 4 and not kind.constant
        keywords["engine"] = str(rng.choice(["cells", "cells", "frequency" if small else "cells"]))
    return name, Case(model, way, start, end, keywords)


def ask(name, case, effort):
    loop, signals = case.model.loop(case.way, case.start, case.end)
    signals = {"at": case.start} if KINDS[name].broken else signals
    return KINDS[name].ask(loop, **signals, **case.keywords, effort=effort)


def fault(name, case, result, rng):
    """What is false in a result, if anything."""
    named = {} if result.witness is None else result.witness.named
    constant = result.witness is not None and not any(map(_moves, named.values()))
    witness = {key: _plain(value) for key, value in named.items()} if constant else None
    if witness is not None and KINDS[name].broken:  # it names what is added at the break point too
        witness = {key: value for key, value in witness.items() if " at " not in key}
    if witness is not None and set(witness) != set(case.model.unknowns):
        return f"the witness names {sorted(witness)}"
    return (witness and _false_witness(name, case, result, witness)) or (
        _false_bound(name, case, result, rng, witness) if result.certified else None
    )


def _lower(name, model):
    return KINDS[name].lower or (name == "rate" and not model.dt)


def _moves(member):
    return member is None or (callable(member) and not isinstance(member, ct.StateSpace))


def _plain(member):
    return member if isinstance(member, ct.StateSpace) else float(np.asarray(member).flat[0])


def _false_witness(name, case, result, witness):
    """A witness is a member, and does what is said of it."""
    kind, model, attained = KINDS[name], case.model, result.attained
    factor = 1.0 if attained is None else kind.growth(attained or 1e-300)
    if not factor < MOST_GROWTH:
        return None
    for key, value in witness.items():
        if not model.unknowns[key].holds(value, case.growth(key, factor), model.dt):
            return f"the witness's {key} = {value} is outside its set"
    if any(unknown.kind == "hold" and witness[key] for key, unknown in model.unknowns.items()):
        return None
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
    drawn = [
        {key: x.draw(rng, case.growth(key, factor), model.dt, model.speed) for key, x in model.unknowns.items()}
        for _ in range(MEMBERS)
    ]
    promised = 0.0 if name != "rate" else -math.log(bound) / model.dt if model.dt else bound
    if (slowest := varying_decay(case, drawn, factor)) < promised * (1 - ROUNDING):
        return f"a member that varies decays at {slowest}: {drawn}"
    approximate = not model.dt and any(x.kind == "delay" for x in model.unknowns.values())
    for values in drawn + [witness] * bool(witness and kind.growth(2) == 1):
        if not decay(G := case.closed(values)) > 0 and name != "gain curve":
            return f"the member {values} has the poles {G.poles()}"
        if kind.measure:
            value, error = kind.measure(case, G), max(ROUNDING, 1e-3 * approximate)
            if value < limit * (1 - error) if _lower(name, model) else value > limit * (1 + error) + 1e-9:
                return f"the member {values} reaches {value}, past {limit}"
    return None


def varying_decay(case, drawn, factor):
    """The slowest decay under gains that switch between two members, or under sampling at the longest interval."""
    model, slowest = case.model, math.inf
    holds = [key for key, x in model.unknowns.items() if x.kind == "hold"]
    if len(holds) == 1:
        interval = model.unknowns[holds[0]].ends(case.growth(holds[0], factor), 0)[1]
        for values in drawn[:3]:
            slowest = min(slowest, decay(ct.feedback(ct.c2d(model.series(model.systems(values)[:-1]), interval))))
    if varying := {key: x.ends(case.growth(key, factor), 0) for key, x in model.unknowns.items() if x.varies}:
        ends = ({key: pair[k] for key, pair in varying.items()} for k in (0, 1))
        first, second = (model.member(drawn[0] | end, case.start, case.end).A for end in ends)
        for steps in (1, 2, 3, 5, 8, 13):
            dwell = steps * (model.dt or 0.3 / model.speed)
            a, b = (
                np.linalg.matrix_power(A, steps) if model.dt else scipy.linalg.expm(A * dwell) for A in (first, second)
            )
            slowest = min(slowest, -math.log(abs(np.linalg.eigvals(a @ b)).max() + 1e-300) / (2 * dwell))
    return slowest
