"""Step responses and peaks by expansion in the parameters, against simulations of members and closed forms."""

import itertools
import math
from dataclasses import replace
from functools import cache

import control as ct
import numpy as np
import pytest
from scipy.linalg import expm

import iqc_control as iqc
from iqc_control.kernel.pade import approximated, shortfall
from iqc_control.kernel.taylor import TaylorModel, fixed_point, monomials
from iqc_control.search.expanded_box import ExpandedBox

s = ct.tf("s")
STEPS = pytest.mark.parametrize("dt", [0, 0.1])


def at(model, point):
    return np.tensordot(np.prod(point**model.basis.powers, axis=1)[: len(model.terms)], model.terms, 1)


def test_taylor_models_enclose_products_and_inverses():
    rng, basis = np.random.default_rng(0), monomials(2, 3)
    A, B = (TaylorModel(basis, rng.normal(size=(10, 3, 3, 2)) @ [0.02, 0.02j], np.full((3, 3), 1e-3)) for _ in "AB")
    product, solved = (A @ B - A * B).sharpened(), fixed_point(lambda X: B + A @ X, B)
    for point in rng.uniform(-1.5, 1.5, (200, 2)).clip(-1, 1):
        a, b = (at(M, point) + 1e-3 * rng.choice([-1, 1, 1j], (3, 3)) for M in (A, B))
        for model, truth in ((product, a @ b - a * b), (solved, np.linalg.solve(np.eye(3) - a, b))):
            assert (abs(truth - at(model, point)) <= model.rad).all() and (abs(truth) <= model.size).all()
    with pytest.raises(ValueError, match="does not contract"):  # 1 - δ is singular at a vertex
        fixed_point(lambda X: B + TaylorModel(basis, np.eye(3)[1, :, None, None] * np.eye(3)) @ X, B)


@pytest.mark.parametrize(("parameters", "degree"), [(1, 8), (2, 5), (5, 3), (9, 2)])
def test_bounds_on_polynomials(parameters, degree):
    rng, basis = np.random.default_rng(1), monomials(parameters, degree)
    terms = rng.normal(size=(len(basis.powers), 30)) * 0.5 ** basis.degrees[:, None]
    values = np.prod(rng.uniform(-1.3, 1.3, (4000, 1, parameters)).clip(-1, 1) ** basis.powers, axis=2) @ terms
    assert (values.max(axis=0) <= np.minimum(basis.highest(terms), basis.roughly_highest(terms))).all()
    assert abs(values).sum(axis=1).max() <= basis.largest_sum(terms)


def random_loop(seed):
    """Plain, stiff, resonant or with a repeated pole, in turn; each in both timebases, and with feedthroughs."""
    rng, dt = np.random.default_rng(seed), 0.1 * (seed % 2)
    A = [
        rng.normal(size=(4, 4)) / 2 - 1.5 * np.eye(4),
        np.diag([-0.1, -3, -50, -4000]),
        np.kron(np.diag([1, 3.3]), [[-0.02, 1], [-1, -0.02]]),
        np.eye(4, k=1) - np.eye(4),
    ][seed // 2 % 4]
    T = np.eye(4) + rng.normal(size=(4, 4)) / 4
    G = ct.ss(T @ A @ np.linalg.inv(T), *rng.normal(size=(2, 4, 4)), rng.normal(size=(4, 4)) * (seed % 3 > 0))
    G = ct.c2d(G, dt) if dt else G
    size = 0.25 / ct.linfnorm(G[:3, :3])[0] * min(1, abs(G.dcgain()[3, 3]) / abs(G.dcgain()).max() * 2)
    return G, [(-size, size), (0, size)]


@pytest.mark.parametrize("impulse", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_members_stay_in_the_tube(seed, impulse):
    (G, ranges), rng = random_loop(seed), np.random.default_rng(seed)
    loop = iqc.Feedback(G, [iqc.Parameter(*ranges[0], size=2), iqc.Parameter(*ranges[1])])
    tube = ExpandedBox(loop, (), impulse).enclosure.tube
    for point in rng.uniform(-2, 2, (4, 2)).clip(-1, 1):
        a, b = (np.interp(share, (-1, 1), span) for share, span in zip(point, ranges, strict=True))
        M = ct.feedback(G, ct.ss([], [], [], np.diag([a, a, b, 0]), G.dt), 1)[3, 3]
        x = M.B if impulse else np.linalg.solve(M.A - np.eye(4) * bool(G.dt), M.B) / M.dcgain()
        ends = np.tensordot(np.prod(point**tube.basis.powers, axis=1), tube.ends, 1)
        for k in range(0, len(tube.width), 3):
            start, end = tube.times[k : k + 2]
            t = rng.integers(start, end + 1) if G.dt else rng.uniform(start, end)
            y = (M.C @ (np.linalg.matrix_power(M.A, t) if G.dt else expm(M.A * t)) @ x).item()
            assert abs(y - np.interp(t, (start, end), ends[:, k])) <= tube.width[k] + 1e-11


RANGES = {"k": (0.8, 1.2), "T": (0.7, 1.3)}


def pi_loop(lib, dt, k, T):
    """A lag under PI control, by Euler's rule if sampled."""
    A, B = np.array([[-(1 + 0.9 * k) / T, 2 * k / T], [-1, 0]]), np.array([[0.9 * k / T], [1]])
    return lib.ss(np.eye(2) + dt * A, dt * B, [[1, 0]], 0, dt) if dt else lib.ss(A, B, [[1, 0]], 0)


@cache
def answers(dt):
    loop = iqc.interconnect(pi_loop(iqc, dt, *(iqc.Parameter(*span, name=name) for name, span in RANGES.items())))
    info = loop.step_info()
    return info.overshoot, info.settling_time, loop.peak(amplitude=2)


def measured(G, end):
    t = np.arange(0, end, G.dt or end / 5000)
    y = ct.step_response(G, t).outputs
    info = ct.step_info(y, t, yfinal=G.dcgain().real)
    return np.array([info["Overshoot"], info["SettlingTime"], abs(np.diff(y, prepend=0)).sum()])


@STEPS
def test_the_bounds_meet_a_grid(dt, uncapped):
    grid = itertools.product(*(np.linspace(*span, 3) for span in RANGES.values()))
    truth = np.max([measured(pi_loop(ct, dt, *values), 20) for values in grid], axis=0) * [1, 1, 2]
    for result, worst in zip(answers(dt), truth, strict=True):
        assert 0.999 * worst <= result.attained <= result.bound <= min(1.05 * worst, 1.01 * result.attained)


@STEPS
def test_saved_and_tampered(dt, tmp_path):
    wider = iqc.interconnect(pi_loop(iqc, dt, iqc.Parameter(0.7, 1.4, name="k"), iqc.Parameter(0.7, 1.6, name="T")))
    for result in answers(dt):
        result.save(tmp_path / "proof.json")
        copy = iqc.load(tmp_path / "proof.json")
        assert copy.verify(exact=True) and repr(copy) == repr(result)
        claim, first = result.certificate.claim, result.certificate.claim.boxes[0]
        changes = [{"value": 0.999 * result.attained}, {"value": math.nan}, {"question": "gain"}, {"loop": wider}]
        changes += [{"amplitude": 3.0}, {"cuts": (*claim.cuts, (0, 0))}, {"time": replace(claim.time, dt=0.05)}]
        for change in ({"impulse": not first.impulse}, {"path": (*first.path, (0, 0))}, {"vectors": 0 * first.vectors}):
            changes.append({"boxes": (replace(first, **change), *claim.boxes[1:])})
        for change in changes:
            assert not replace(result.certificate, claim=replace(claim, **change)).verify(), change


def test_lightly_damped_modes_among_many_states():
    """A rigid body with 20 modes at 1% damping, of which the first is uncertain: 43 states."""

    def closed(lib, w):
        G = ct.ss(1 / s**2) + lib.ss([[0, w], [-w, -0.02 * w]], [[0], [0.05]], [[1, 0]], 0)
        for known in np.geomspace(8, 200, 19):
            G = G + ct.ss([[0, known], [-known, -0.02 * known]], [[0], [0.05 / known]], [[1, 0]], 0)
        return lib.feedback(G * ct.ss((0.5 * s + 0.1) / (s / 30 + 1)), 1)

    info = iqc.interconnect(closed(iqc, iqc.Parameter(2.7, 3.3, name="w"))).step_info()
    truth = np.max([measured(closed(ct, w), 40) for w in np.linspace(2.7, 3.3, 7)], axis=0)
    for result, worst in zip((info.overshoot, info.settling_time), truth, strict=False):
        assert 0.998 * worst <= result.attained <= result.bound <= 1.06 * worst


@STEPS
@pytest.mark.parametrize("size", [0.02, 0.4])
def test_unmodelled_dynamics_under_integral_action(dt, size, uncapped, tmp_path):
    """The change is T S W Δ / (1 + T W Δ), whose modulus over πω has the integral `echo`."""
    L, W = (ct.c2d(G, dt) if dt else G for G in (2 / (s * (0.1 * s + 1)), size * (s + 0.2) / (s + 2)))
    info = iqc.interconnect(iqc.feedback(L * (1 + W * iqc.Dynamics(1, name="D")), 1)).step_info()
    omega = np.geomspace(1e-4, math.pi / dt if dt else 1e4, 4000)
    points, speeds = (np.exp(1j * omega * dt), 2 * np.sin(omega * dt / 2) / dt) if dt else (1j * omega, omega)
    S = 1 / (1 + L(points))
    TW = abs((1 - S) * W(points))
    echo = 100 * np.trapezoid(abs(S) * TW / (1 - TW) / speeds, omega) / math.pi
    nominal = measured(ct.feedback(L, 1), 10)[0]
    assert nominal < info.overshoot.attained and echo <= info.overshoot.bound < nominal + 1.25 * echo + 0.1
    for lag, sign in itertools.product((1, 5, 20), (1, -1)):
        late = ct.tf(1, [1] + [0] * lag, dt) if dt else ct.tf(*ct.pade(lag / 10, 6))
        own = measured(ct.feedback(ct.ss(L) * (1 + sign * ct.ss(W) * ct.ss(late)), 1), 20)
        assert own[0] <= info.overshoot.bound and own[1] <= (info.settling_time.bound or math.inf)
    assert info.settling_time.certified if echo < 2 else "echo" in info.settling_time.reason
    info.overshoot.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)
    claim = info.overshoot.certificate.claim
    larger = iqc.interconnect(iqc.feedback(L * (1 + W * iqc.Dynamics(1.5, name="D")), 1))
    assert not replace(info.overshoot.certificate, claim=replace(claim, loop=larger)).verify()


@pytest.mark.parametrize("order", [2, 4, 8, 16])
def test_the_approximation_of_a_delay(order):
    loop = iqc.interconnect(iqc.Delay(0.5, min=0.25, name="T") * (1 / (s + 1)))
    model, omega = approximated(loop, loop.blocks, [order]), np.geomspace(0.1, 300, 200)
    G = ct.ss(*(getattr(model.plant, name) for name in "ABCD"))
    for delay in (0.25, 0.4):
        gains = np.diag([1, *[1 / delay] * order, 0])
        ours = ct.feedback(G, ct.ss([], [], [], gains), 1)(1j * omega)[-1, -1] * (1j * omega + 1)
        assert np.allclose(ours, ct.tf(*ct.pade(delay, order))(1j * omega))
        error, bound = abs(ours - np.exp(-1j * omega * delay)), shortfall(order, omega * delay)
        assert (error <= bound + 1e-12).all() and (error / bound)[error > 1e-9].max() > 0.1


def delayed_integrator(delay, t):
    """The step response of y' = 1 - y(t - delay), by the method of steps."""
    return sum((-1) ** k * np.maximum(t - k * delay, 0) ** (k + 1) / math.factorial(k + 1) for k in range(45))


def test_a_range_of_delays(uncapped, tmp_path):
    loop = iqc.interconnect(iqc.feedback(1 / s, iqc.Delay(0.6, min=0.4, name="T")))
    info, t = loop.step_info(effort=0.3), np.linspace(0, 8, 4001)
    errors = np.array([delayed_integrator(delay, t) - 1 for delay in np.linspace(0.4, 0.6, 9)])
    assert 100 * errors.max() <= info.overshoot.bound < 100 * errors.max() + 1
    settling = t[(abs(errors) > 0.02).any(axis=0)][-1]
    assert settling <= info.settling_time.bound < 1.1 * settling
    info.overshoot.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)
    certificate, claim = info.overshoot.certificate, info.overshoot.certificate.claim
    longer = iqc.interconnect(iqc.feedback(1 / s, iqc.Delay(0.62, min=0.4, name="T")))
    assert not replace(certificate, claim=replace(claim, loop=longer)).verify()


def test_delays_of_whole_steps(uncapped):
    P = ct.tf(0.1, [1, -1], 0.1)
    loop = iqc.interconnect(iqc.feedback(P * iqc.Delay(7, min=2, name="T"), 1))
    truth = np.max([measured(ct.feedback(P * ct.tf(1, [1] + [0] * k, 0.1), 1), 30) for k in range(2, 8)], axis=0)
    info = loop.step_info()
    for result, worst in zip((info.overshoot, info.settling_time, loop.peak(amplitude=1)), truth, strict=True):
        assert worst <= result.bound * (1 + 1e-12) < 1.01 * worst
    certificate, claim = info.overshoot.certificate, info.overshoot.certificate.claim
    shorter = tuple(replace(box, orders=(2,)) for box in claim.boxes)
    assert not replace(certificate, claim=replace(claim, boxes=shorter)).verify()
