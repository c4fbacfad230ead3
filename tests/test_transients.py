"""peak(amplitude=) and step_info(), against closed forms and python-control's simulations of members."""

import itertools
import math
from dataclasses import replace
from functools import cache

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.kernel.exponentials import Exponentials

s = ct.tf("s")
STEPS = pytest.mark.parametrize("dt", [0, 0.1])
RANGES = {"m": (0.9, 1.1), "c": (0.8, 1.1), "k": (0.9, 1.2)}


def spring(lib, dt, m, c, k):
    """Force to position, by Euler's rule if sampled. The final value is 1 / k."""
    A, B = np.array([[0, 1], [-k / m, -c / m]]), np.array([[0], [1 / m]])
    return lib.ss(np.eye(2) + dt * A, dt * B, [[1, 0]], 0, dt) if dt else lib.ss(A, B, [[1, 0]], 0)


@cache
def springs(dt):
    return iqc.interconnect(spring(iqc, dt, *(iqc.Parameter(*span, name=name) for name, span in RANGES.items())))


@cache
def answers(dt):
    """By IQCs, which a basis asks for. The expansions have tests of their own."""
    options = {"effort": 0.2, "basis": iqc.Basis(poles=[0.8 if dt else -2])}
    info = springs(dt).step_info(**options)
    return info.overshoot, info.settling_time, springs(dt).peak(amplitude=2, **options)


def measured(G, end):
    """The overshoot, the settling time and the L1 norm, by python-control."""
    t = np.arange(0, end, G.dt or end / 4000)
    y, final = ct.step_response(G, t).outputs, G.dcgain().real
    info = ct.step_info(y, t, yfinal=final)
    return np.array([info["Overshoot"], info["SettlingTime"], abs(np.diff(y, prepend=0)).sum()])


@STEPS
def test_the_witness_beats_a_grid_and_the_bound_is_near(dt):
    grid = itertools.product(*(np.linspace(*span, 3) for span in RANGES.values()))
    truth = np.max([measured(spring(ct, dt, *values), 40) for values in grid], axis=0) * [1, 1, 2]
    for result, worst, gap in zip(answers(dt), truth, (1.5, 1.3, 1.3), strict=True):
        assert 0.998 * worst <= result.attained <= result.bound <= gap * worst


@STEPS
def test_the_witness_attains_its_value(dt):
    for k, result in enumerate(answers(dt)):
        own = measured(spring(ct, dt, **result.witness.named), 40)[k] * (1 + (k == 2))
        assert result.attained == pytest.approx(own, rel=2e-3)
    response = answers(dt)[2].witness.simulate()
    assert abs(response.inputs).max() <= 2 and response.outputs[-1] == pytest.approx(result.attained, rel=2e-3)
    assert (answers(dt)[0].witness.simulate().inputs == 1).all()


@STEPS
def test_results_save_load_and_verify_exactly(dt, tmp_path):
    for result in answers(dt):
        result.save(tmp_path / "proof.json")
        copy = iqc.load(tmp_path / "proof.json")
        assert copy.verify(exact=True) and repr(copy) == repr(result)
        assert len(copy.certificate.multipliers) == len(copy.loop.delta)
        assert np.array_equal(copy.witness.simulate().outputs, result.witness.simulate().outputs)


def test_closed_forms():
    zeta, info = 0.3, iqc.interconnect(-4 / (s**2 + 1.2 * s + 4)).step_info()
    truth = 100 * math.exp(-math.pi * zeta / math.sqrt(1 - zeta**2))
    assert info.overshoot.attained == pytest.approx(truth, rel=1e-5) and truth < info.overshoot.bound < truth + 0.2
    lag = iqc.interconnect(iqc.tf([3], [1, iqc.Parameter(2, 3, name="a")]))
    settling = lag.step_info().settling_time
    assert settling.attained == pytest.approx(math.log(50) / 2) and settling.bound < 1.06 * settling.attained
    assert 6 <= lag.peak(amplitude=4).bound < 6.05


def test_feedthrough_and_several_channels():
    peak = iqc.interconnect((s - 1) / (s + 1)).peak(amplitude=1)  # the impulse response is delta - 2 exp(-t)
    assert peak.attained == pytest.approx(3, rel=1e-5) and 3 <= peak.bound < 3.03
    assert abs(peak.witness.simulate().outputs).max() == pytest.approx(3, rel=2e-3)
    turn = np.array([[3, 4], [-4, 3]]) / 5
    peak = iqc.interconnect(ct.ss(-np.diag([1, 4]), np.eye(2), turn, 0)).peak(amplitude=1)
    assert peak.attained == pytest.approx(1, rel=1e-3) and 1 <= peak.bound < 1.1
    fir = iqc.interconnect(ct.tf([1, -2, 3], [1, 0, 0], True))
    assert fir.peak(amplitude=1).attained == pytest.approx(6) and 6 <= fir.peak(amplitude=1).bound < 8
    assert fir.step_info().settling_time.attained == 2  # the step response is 1, -1, 2


def test_a_static_gain():
    loop = iqc.interconnect(iqc.tf([iqc.Parameter(1, 2, name="k")], [1]))
    info = loop.step_info()
    assert loop.peak(amplitude=3).bound == pytest.approx(6, rel=0.01)
    assert (info.overshoot.attained, info.settling_time.attained, info.settling_time.bound) == (0, 0, 0)


@STEPS
def test_a_delay_in_the_loop(dt, uncapped):
    P, longest = (ct.c2d(1 / s, dt), 5) if dt else (1 / s, 0.5)
    loop = iqc.interconnect(iqc.feedback(P * iqc.Delay(longest, name="T"), 1))
    lagged = ct.tf(1, [1] + [0] * longest, dt) if dt else ct.tf(*ct.pade(longest, 8))
    truth, info = measured(ct.feedback(ct.ss(P) * ct.ss(lagged), 1), 15), loop.step_info(effort=0.1)
    assert info.overshoot.attained == pytest.approx(truth[0], rel=1e-3) and truth[0] < info.overshoot.bound < 60
    assert 3.7 < info.settling_time.attained <= info.settling_time.bound < 8  # without delay it is ln 50
    peak = loop.peak(amplitude=1)
    swings = truth[2] if dt else 1.0842  # 1 + 2 (4.05% + 0.16%); Padé's ripples would add 6%
    assert peak.attained == pytest.approx(swings, rel=1e-3) and peak.attained <= peak.bound < 2


def test_a_delay_that_feeds_the_output():
    z = ct.tf("z")
    info = iqc.interconnect(iqc.Delay(3, name="T") * (0.5 / (z - 0.5))).step_info()
    assert info.settling_time.attained == 9 <= info.settling_time.bound  # 2^-6 is the first below 2%
    peak = iqc.interconnect(iqc.Delay(3, name="T") * (1 / (s + 1))).peak(amplitude=1)
    assert not peak and "T has memory" in peak.reason


@STEPS
def test_a_known_dead_time(dt, uncapped, tmp_path):
    """An integrator behind a dead time of half its time constant."""
    P, length = (ct.c2d(1 / s, dt), 5) if dt else (1 / s, 0.5)
    loop = iqc.interconnect(iqc.feedback(P * iqc.Delay(length, min=length, name="T"), 1))
    lagged = ct.tf(1, [1] + [0] * length, dt) if dt else ct.tf(*ct.pade(length, 8))
    truth, info = measured(ct.feedback(ct.ss(P) * ct.ss(lagged), 1), 15), loop.step_info(effort=0.2)
    assert truth[0] < info.overshoot.bound < truth[0] + 5 and truth[1] <= info.settling_time.bound < 1.3 * truth[1]
    info.overshoot.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)


@STEPS
def test_a_valve_with_a_curve(dt, uncapped, tmp_path):
    """Under PI control, for steps of any size and either sign."""
    P, PI = (ct.c2d(G, dt) if dt else G for G in (1 / (s + 1), 1 + 2 / s))
    info = iqc.interconnect(iqc.feedback(P * iqc.SlopeRestricted(0.8, 1.25, name="valve") * PI, 1)).step_info()
    h = dt or 0.004
    for step, knee, (first, second) in itertools.product((1, -3), (0.5, 1.1), [(0.8, 1.25), (1.25, 0.8)]):
        y, integral, ys = 0.0, 0.0, []
        for _ in range(round(12 / h)):
            ys.append(y / step)
            u = step - y + 2 * integral
            flow = second * u + (first - second) * min(max(u, -knee), knee)
            y, integral = flow + (y - flow) * math.exp(-h), integral + h * (step - y)
        assert 100 * (max(ys) - 1) <= info.overshoot.bound < 45
        assert h * np.flatnonzero(abs(np.array(ys) - 1) > 0.02)[-1] <= info.settling_time.bound < 8
    info.overshoot.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)


def test_a_saturation_is_simulated_as_it_is(uncapped):
    """x' = -x - sat(x) + d settles at 4 for d = 5."""
    peak = iqc.Feedback(ct.ss(-1, [[-1, 1]], [[1], [1]], 0), iqc.Saturation(1)).peak(amplitude=5)
    assert 3.9 < peak.attained <= 4 and 5 <= peak.bound < 5.05


def test_a_varying_gain_can_do_worse_than_any_constant_one(uncapped):
    """x'' + x' + k(t) x = d. Switching k and d against the motion pumps it."""
    G = ct.ss([[0, 1], [0, -1]], [[0, 0], [-1, 1]], [[1, 0], [1, 0]], 0)
    x = v = most = 0.0
    for _ in range(8000):
        v += 0.005 * (math.copysign(1, v) - v - (2 if x * v < 0 else 1) * x)
        x += 0.005 * v
        most = max(most, abs(x))
    peak = iqc.Feedback(G, iqc.Parameter(1, 2, rate=math.inf)).peak(amplitude=1)
    assert peak.attained < most <= peak.bound < 1.5 * most


@pytest.mark.parametrize("seed", range(6))
def test_random_members_obey_the_bounds(seed, uncapped):
    rng, dt = np.random.default_rng(seed), seed % 2
    A = rng.normal(size=(3, 3))
    poles = np.linalg.eigvals(A)
    A = A * 0.7 / abs(poles).max() if dt else A - (poles.real.max() + 0.7) * np.eye(3)
    G = ct.ss(A, rng.normal(size=(3, 3)), rng.normal(size=(3, 3)), rng.normal(size=(3, 3)) * (seed > 1), dt)
    size = 0.1 / ct.linfnorm(G)[0]
    loop = iqc.Feedback(G, [iqc.Parameter(-size, size), iqc.Parameter(0, size)])
    info = loop.step_info(effort=0.1)
    bounds = np.array([info.overshoot.bound, info.settling_time.bound, loop.peak(amplitude=1, effort=0.1).bound])
    for values in itertools.product((-size, size), (0, size)):
        member = ct.feedback(G, ct.ss([], [], [], np.diag([*values, 0]), dt), 1)[2, 2]
        assert (measured(member, 60) <= bounds + np.array([0, 0 if dt else 60 / 4000, 0])).all()


def test_a_dozen_parameters():
    """Six lightly damped modes: the witness is at least as bad as any of many vertices and random members."""
    ranges = {f"w{i}": (0.9 * w, 1.1 * w) for i, w in enumerate([1, 1.7, 2.6, 4, 6, 9])}
    ranges |= {f"z{i}": (0.1, 0.2) for i in range(6)}

    def modes(lib, p):
        parts = [lib.ss([[0, p[f"w{i}"]], [-p[f"w{i}"], -p[f"z{i}"]]], [0, 1], [1, 0], 0) for i in range(6)]
        return sum(parts[1:], parts[0])

    info = iqc.interconnect(modes(iqc, {n: iqc.Parameter(*r, name=n) for n, r in ranges.items()})).step_info(
        effort=0.15
    )
    shares, t = np.random.default_rng(0).uniform(size=(120, 12)), np.linspace(0, 80, 4001)
    shares[:90] = shares[:90].round()
    for row in shares:
        G = modes(
            ct, {name: np.interp(share, (0, 1), span) for share, (name, span) in zip(row, ranges.items(), strict=True)}
        )
        poles, V = np.linalg.eig(G.A)
        residues = (G.C @ V).ravel() * np.linalg.solve(V, G.B).ravel() / poles
        error = -(np.exp(np.outer(t, poles)) @ residues).real / residues.sum().real
        assert 100 * error.max() <= info.overshoot.attained and t[abs(error) > 0.02][-1] <= info.settling_time.attained


@pytest.mark.parametrize(
    ("G", "words"),
    [
        (iqc.tf([1, 0], [1, iqc.Parameter(1, 2, name="a")]), "final value is 0"),
        (iqc.tf([1, iqc.Parameter(-1, 2, name="b")], [1, 1]), "reaches 0 within the set"),
        (iqc.feedback(iqc.Saturation(1, name="sat") * (1 / (s + 1)), 1), "sat is nonlinear"),
        (iqc.feedback(iqc.SlopeRestricted(1, 2, odd=True, name="f") * (1 / s), 1), "neither odd nor repeated"),
        (iqc.feedback(iqc.SlopeRestricted(0, 2, name="f") * (1 / (s + 1)), 1), "reaches 0 within the set"),
        (1 + s / (s + 1) * iqc.Dynamics(0.2, name="D"), "acts on e at infinite frequency"),
        (iqc.tf([1], [1, iqc.Parameter(1, 2, rate=1, name="a")]), "a may vary in time"),
        (1 / (s + 1) * (1 + iqc.Dynamics(0.2, name="D")), "acts on e at zero frequency"),
        (iqc.tf([1], [1, iqc.Parameter(-1, 2, name="a")]), "unstable"),
        (iqc.tf([1], [1, iqc.Parameter(-3, -2, name="a")]), "unstable"),
    ],
)
def test_a_question_without_an_answer_says_why(G, words):
    info = iqc.interconnect(G).step_info()
    for result in (info.overshoot, info.settling_time):
        assert not result and words in result.reason


def test_bad_input():
    with pytest.raises(ValueError, match="one input and one output"):
        iqc.interconnect(ct.ss(-1, [[1, 1]], 1, 0)).step_info()
    for amplitude in (0, -1, math.inf, math.nan):
        with pytest.raises(ValueError, match="amplitude"):
            springs(0).peak(amplitude=amplitude)


@STEPS
def test_tampered_claims_fail(dt):
    loop = iqc.interconnect(spring(iqc, dt, 1, 1, iqc.Parameter(1, 1.02, name="k")))
    wider = iqc.interconnect(spring(iqc, dt, 1, 1, iqc.Parameter(0.9, 1.5, name="k")))
    info = loop.step_info(basis=iqc.Basis())
    for result in (info.overshoot, info.settling_time, loop.peak(amplitude=1, basis=iqc.Basis()), *answers(dt)):
        certificate, claim = result.certificate, result.certificate.claim
        changes = [{"level": 0.9 * claim.level}, {"question": "gain"}, {"loop": wider}, {"time": loop.time}]
        if getattr(claim, "amplitude", 0):
            changes += [{"amplitude": 1.1 * claim.amplitude}, {"amplitude": -10.0}]
        if hasattr(claim, "reference"):
            changes += [{"value": claim.value - 0.11}, {"value": math.nan}]
            changes += [{"reference": Exponentials(claim.reference.terms * [1, 1, 2, 2])}]
        for change in changes:
            wrong = replace(claim, **change)
            assert not replace(certificate, claim=wrong, rho=wrong.time.rho, decay=wrong.time.decay).verify(), change


@pytest.mark.parametrize("discrete", [False, True])
def test_the_height_and_the_area_of_exponentials(discrete):
    rng = np.random.default_rng(0)
    for _ in range(10):
        rates, residues = -rng.uniform(0.05, 1, 3) + 3j * rng.uniform(size=3), rng.normal(size=(3, 2))
        poles, t = np.exp(rates) if discrete else rates, np.arange(2, 200, 1 if discrete else 0.004)
        top = (np.exp(np.outer(t, rates)) @ (residues @ [1, 1j])).real.max()
        terms = Exponentials(np.c_[poles.real, poles.imag, residues])
        assert terms.stays_below(top + 1e-3, 2.0, discrete) and not terms.stays_below(top - 1e-9, 2.0, discrete)
        t = np.arange(0, 300, 1 if discrete else 0.004)
        sizes = abs((np.exp(np.outer(t, rates)) @ (residues @ [1, 1j])).real)
        area = sizes.sum() if discrete else np.trapezoid(sizes, t)
        assert area * (1 - 1e-5) <= terms.area(discrete) < 1.03 * area
    slow = Exponentials(np.array([[0.9999 if discrete else -1e-4, 0, 1, 0]]))
    assert 1e4 <= slow.area(discrete) < 1.003e4
    with pytest.raises(ValueError, match="does not decay"):
        Exponentials(np.array([[1.5, 0, 1e-9, 0]])).stays_below(1.0, 0.0, discrete)
