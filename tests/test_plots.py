"""The pictures draw the true curves, and show as proven only what is."""

import math
from dataclasses import replace
from functools import cache

import control as ct
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import iqc_control as iqc
from iqc_control import plots
from iqc_control.kernel.check import certify
from iqc_control.numerics.wording import rounded
from iqc_control.plots.envelopes import NoEnvelope

plt.switch_backend("agg")
s = ct.tf("s")
LAG = 1 / (s + 1) ** 3
NAMES = ("$x_1$", "_a", r"50% $\bad{$")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def line(plot, start, panel=0):
    (found,) = [one for one in plot.lines.flat[panel] if one.get_label().startswith(start)]
    return tuple(np.asarray(data, float) for data in found.get_data())


def sampled(plot):
    return [one.get_ydata() for one in plot.lines[0, 0] if one.get_color() in ("0.68", "0.45")]


def texts(plot):
    """All text of the picture, after rendering it."""
    plot.figure.draw_without_rendering()
    return plot.figure.findobj(plt.Text)


def says(plot, words):
    return any(words in text.get_text() for text in texts(plot))


def random_plant(seed, outputs, inputs, dt, size):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(3, 3))
    poles = np.linalg.eigvals(A)
    A = A * 0.7 / abs(poles).max() if dt else A - (poles.real.max() + 0.6) * np.eye(3)
    G = ct.ss(A, rng.normal(size=(3, inputs)), rng.normal(size=(outputs, 3)), 0, dt)
    return G * (size / ct.linfnorm(G)[0])


@cache
def mixed(dt):
    """The gain of a loop with four kinds of blocks, and two entries each of d and e."""
    blocks = [iqc.Parameter(-1, 1, name=NAMES[0]), iqc.Dynamics(0.5, name=NAMES[1]), iqc.Sector(0, 1, name=NAMES[2])]
    return iqc.Feedback(random_plant(1, 6, 6, dt, 0.5), [*blocks, iqc.Delay(2 if dt else 0.3)], sign=-1).gain()


@cache
def lag():
    """b / (s + a), whose worst member is 1.1 / (s + 1)."""
    return iqc.interconnect(iqc.tf([iqc.Parameter(0.9, 1.1, name="b")], [1, iqc.Parameter(1, 3, name="a")]))


@pytest.mark.parametrize("dt", [0, 0.1])
def test_bound_draws_the_members_under_it(dt):
    result = mixed(dt)
    plot = plots.bound(result, samples=15)
    assert line(plot, "proven")[1][0] == result.bound
    omega, nominal = line(plot, "nominal")
    truth = result.loop.nominal()(np.exp(1j * omega * dt) if dt else 1j * omega)
    assert nominal == pytest.approx(np.linalg.norm(truth, 2, axis=(0, 1)), rel=1e-8)
    assert len(sampled(plot)) == 15 and np.max(sampled(plot)) <= result.bound
    assert line(plot, "worst")[1].max() == pytest.approx(result.attained, rel=2e-3)
    assert not dt or omega[-1] == pytest.approx(math.pi / dt)


def test_bound_has_exact_delays_and_takes_frequencies():
    G = ct.ss(-1, [[-2, 1]], [[1], [1]], 0)
    result = iqc.Feedback(G, iqc.Delay(0.5)).gain()
    omega, worst = line(plots.bound(result, omega=[0.1, 1000]), "worst")
    delay = result.witness.values[0]
    assert omega[[0, -1]] == pytest.approx([0.1, 1000])
    assert worst == pytest.approx(1 / abs(1j * omega + 1 + 2 * np.exp(-1j * omega * delay)), rel=1e-10)
    assert line(plots.bound(result, omega=np.array([3, 1])), "worst")[0].tolist() == [1, 3]


def test_a_varying_witness_is_a_level():
    result = lag().gain()
    schedule = iqc.Schedule(np.array([0.0, 1]), np.array([1.0, 3]), 2.0)
    values = [schedule if block.name == "a" else 1.0 for block in result.loop.delta]
    varying = replace(result, witness=iqc.Witness(result.loop, tuple(values)))
    assert line(plots.bound(varying), "worst")[1].tolist() == [result.attained] * 2


@pytest.mark.parametrize("question", ["h2", "peak"])
def test_norms_accumulate_over_time(question):
    result = getattr(lag(), question)()
    plot = plots.plot(result)
    t, worst = line(plot, "worst")
    assert worst == pytest.approx(1.1 * np.sqrt((1 - np.exp(-2 * t)) / 2), abs=1e-5)
    assert worst[-1] > 0.99 * result.attained and np.max(sampled(plot)) <= result.bound


def test_discrete_energy_counts_the_feedthrough():
    G = ct.ss(0.5, [[1, 1]], [[1], [1]], [[0, 0], [0, 2]], 0.1)
    t, nominal = line(plots.bound(iqc.Feedback(G, iqc.Parameter(-0.1, 0.1)).h2()), "nominal")
    assert t[:3] == pytest.approx([0, 0.1, 0.2]) and nominal[:3] ** 2 == pytest.approx([4, 5, 5.25])


@pytest.mark.parametrize("dt", [0, 0.1])
def test_users_names_stay_text(dt):
    result = iqc.Feedback(random_plant(0, 4, 4, dt, 0.5), [iqc.Sector(-1, 1, name=name) for name in NAMES]).gain()
    for plot in (plots.tightness(result), plots.bound(result, samples=0)):
        for name in NAMES:
            shown = [text for text in texts(plot) if name in text.get_text().replace("\n", " ")]
            assert shown and not any(text.get_parse_math() for text in shown)


def test_slack_is_positive_and_least_at_the_resonance():
    result = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(0.1, 0.2, name="c"), 4])).gain()
    plot = plots.tightness(result, ax=Figure().subplots())
    omega, slack = line(plot, "slack")
    assert plot.axes.shape == (1, 1) and 1e-9 < slack.min() < 1e-2 and slack.max() <= 1 + 1e-9
    assert omega[slack.argmin()] == pytest.approx(2, rel=0.03)


def test_costs_match_closed_forms():
    found = plots.costs(lag().gain(), factor=0.25)
    assert found.shrunk == pytest.approx({"a": 1.1 / 1.75, "b": 1.025}, rel=2e-3)
    assert plots.costs(lag().rate()).shrunk == pytest.approx({"a": 1.5, "b": 1}, rel=2e-3)
    assert plots.costs(lag().margin(of="a")).shrunk == pytest.approx({"a": 4, "b": 2}, rel=2e-3)


def test_costs_keep_equal_blocks_apart():
    block = iqc.Sector(-0.2, 0.2)
    G = ct.ss(-1, [[1, 2, 1]], [[1], [1], [1]], 0)  # the gain is 1 / (1 - f1 - 2 f2)
    found = plots.costs(iqc.Feedback(G, [block, block]).gain())
    assert found.shrunk == pytest.approx({"Sector #1": 1 / 0.5, "Sector #2": 1 / 0.6}, rel=3e-3)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "lo, hi", [(0, 2), (0.5, 3), (-0.8, 2), (-0.9, -0.3), (-0.5, 0), (0.5, 6), (0, math.inf), (1, math.inf)]
)
def test_the_forbidden_set_is_the_circle_criterion(lo, hi, sign):
    loop = iqc.Feedback(-sign * LAG, iqc.Sector(lo, hi), sign)
    omega = np.geomspace(0.01, 100, 400)
    plot = plots.nyquist(loop, omega=omega)
    real, imag = line(plot, "L =")
    assert real + 1j * imag == pytest.approx(LAG(1j * omega))
    assert says(plot, "avoids") == says(plot, "stability is proven") == loop.analyze().certified
    (patch,) = plot.axes[0, 0].patches
    for L in np.random.default_rng(0).normal(size=(60, 2)) @ [2, 1j]:
        gain = -1 / L  # it closes the loop through L, and is a member if it lies in the disc over [lo, hi]
        inside = gain.real >= lo if hi == math.inf else abs(gain - (lo + hi) / 2) <= (hi - lo) / 2
        assert patch.get_path().contains_point((L.real, L.imag)) == inside


@pytest.mark.parametrize(
    "ask",
    [
        lambda: iqc.Feedback(LAG, iqc.SlopeRestricted(0, 7), -1).analyze(),
        lambda: iqc.Feedback(-LAG, iqc.SlopeRestricted(0.5, 2, odd=True)).margin(),
        lambda: iqc.Feedback(1 / s / (s + 1) ** 2, iqc.Sector(0.2, 1.8, varying=False), -1).analyze(),
        lambda: iqc.Feedback(ct.tf([1.2, 0], [1, -1.2, 0.6], 0.5), iqc.Saturation(1), -1).analyze(),
        lambda: iqc.algorithms.nesterov(1, 100).rate(),
    ],
)
def test_the_multiplier_turns_the_curve_into_the_right_half_plane(ask):
    plot = plots.nyquist(ask())
    assert says(plot, "enters") and np.nanmin(plot.lines[0, 1][0].get_xdata()) < 0
    assert np.nanmin(line(plot, "turned", 1)[0]) > -1e-9


def test_an_unstable_loop_that_avoids_the_disc_is_not_shown_as_proven():
    plot = plots.nyquist(iqc.Feedback(1 / (s - 1), iqc.SlopeRestricted(0.1, 0.5), -1))
    assert says(plot, "avoids") and says(plot, "nothing is proven") and not says(plot, "turned")


def test_the_constant_of_a_known_system_in_the_users_coordinates():
    A = np.array([[0.5, 40], [0, 0.3]])
    result = iqc.Feedback(ct.ss(A, [[1], [0]], [[1, 0]], 0, 1), iqc.Parameter(-1e-6, 1e-6)).analyze(rho=0.8)
    found = plots.envelope(result)
    overshoot = max(np.linalg.norm(np.linalg.matrix_power(A / 0.8, k), 2) for k in range(100))
    assert overshoot <= found.constant <= 2 * overshoot and found(2) == pytest.approx(found.constant * 0.64)
    certificate = found.certificate
    assert certificate.verify(exact=True)
    false = replace(certificate.claim, level=0.99 * overshoot)
    assert certify(false, certificate.values, (certificate.P, *certificate.auxiliary)) is None


@pytest.mark.parametrize("dt", [0, 1])
@pytest.mark.parametrize("kind", ["slope", "parameter", "drifting", "delay"])
def test_no_member_leaves_the_envelope(kind, dt):
    block = {
        "slope": iqc.SlopeRestricted(0, 1),
        "parameter": iqc.Parameter(-1, 1),
        "drifting": iqc.Parameter(-1, 1, rate=0.1),
        "delay": iqc.Delay(2 if dt else 0.4),
    }[kind]
    loop = iqc.Feedback(random_plant(1, 1, 1, dt, 0.7), block)
    result = loop.rate(tol=1e-2)
    found = plots.envelope(result)
    assert (found.rho if dt else found.decay) == result.bound
    for u in np.linspace(0, 1, 5):  # the worst initial state of a linear member, at every time
        A = loop.at(block.member(np.array([u]), dt)).A
        step, flow = A if dt else ct.c2d(ct.ss(A, A[:, :1], A[:1], 0), 0.1).A, np.eye(len(A))
        for k in range(60):
            assert np.linalg.norm(flow[:3, :3], 2) <= found(k * (dt or 0.1))
            flow = step @ flow
    plot = plots.decay(result, samples=3)
    assert (np.array(sampled(plot)) <= line(plot, "proven")[1]).all()


def test_conceding_some_rate_buys_a_smaller_constant():
    result = iqc.algorithms.triple_momentum(1, 100).rate()
    best, slower = plots.envelope(result), plots.envelope(result, concede=0.1)
    assert slower.rho == pytest.approx(result.bound**0.9) and slower.constant < best.constant / 10


def test_without_a_constant_only_the_slope_is_drawn():
    n = 40
    G = ct.ss(-np.diag(np.linspace(1, 2, n)), np.ones((n, 1)) / n, np.ones((1, n)), 0)
    result = iqc.Feedback(G, iqc.Parameter(-0.5, 0.5)).rate()
    with pytest.raises(NoEnvelope, match="limit is 30"):
        plots.envelope(result)
    plot = plots.decay(result, samples=2)
    assert says(plot, "no constant is proven") and not says(plot, "proven:")


def point(gain, pole=1):
    if gain == 3:
        raise RuntimeError("no")
    return iqc.Feedback(ct.ss(-pole, [[gain, 1]], [[1], [1]], 0), iqc.Parameter(-1, 1)).gain()


def test_a_sweep_is_a_curve_with_its_gaps_marked():
    plot = plots.plot(iqc.sweep(point, gain=[0.5, 0.2, 3, 2], pole=[1]))
    x, bound = line(plot, "proven")
    assert x.tolist() == [0.2, 0.5, 2, 3] and bound == pytest.approx([1.25, 2, np.nan, np.nan], rel=2e-3, nan_ok=True)
    assert line(plot, "refuted")[0].tolist() == [2] and line(plot, "failed")[0].tolist() == [3]


def test_a_sweep_is_a_map():
    plot = plots.sweep(iqc.sweep(point, gain=[0.5, 3], pole=[4, 1, 2]))
    cells = plot.axes[0, 0].collections[0].get_array()
    assert cells[:, 0].tolist() == pytest.approx([2, 1 / 1.5, 1 / 3.5], rel=2e-3) and cells.mask[:, 1].all()
    assert line(plot, "failed")[0].tolist() == [3] * 3


def test_sweeps_of_names_numbers_and_verdicts():
    plot = plots.sweep(iqc.sweep(lambda **grid: 1.0, **{NAMES[2]: NAMES, NAMES[1]: [1, 10, 100]}))
    assert all(says(plot, name) for name in NAMES) and plot.axes[0, 0].get_yscale() == "log"
    assert not says(plot, "Proven")
    verdicts = iqc.sweep(lambda k: iqc.Feedback(k * LAG, iqc.Sector(0, 1), -1).analyze(), k=[1, 9])
    assert line(plots.sweep(verdicts), "certified")[0].tolist() == [1]


def test_the_region_of_one_state():
    result = iqc.Feedback(ct.ss(1.2, 1, -0.7, 0, 1), iqc.Saturation(1)).region()
    plot = plots.plot(result)
    paths = np.array(sampled(plot))
    assert 4.95 < abs(paths[:, 0]).min() < 5 and abs(paths[:, -1]).max() < 0.2
    assert abs(line(plot, "does not return")[1]).max() > 10


def test_the_region_is_a_slice_of_the_ellipsoid():
    G = ct.ss([[1.1, 0.2, 0], [0, 0.5, 0.3], [0, 0, 0.2]], [[0], [1], [1]], [[-0.9, -0.4, -0.1]], 0, 1)
    result = iqc.Feedback(G, iqc.Saturation(1)).region()
    plot = plots.region(result, states=(2, 0), samples=4)
    edge = plot.axes[0, 0].patches[0].get_xy() @ np.eye(3)[[2, 0]]
    assert np.einsum("ki,ij,kj->k", edge, result.ellipsoid, edge) == pytest.approx(1)
    assert np.hypot(*line(plot, "radius")) == pytest.approx(result.bound)
    with pytest.raises(ValueError, match="from 0 to 2"):
        plots.region(result, states=(0, 3))


def test_multipliers_of_a_certificate():
    for Pi in mixed(0).certificate.multipliers:
        omega, lowest = plots.plot(Pi).lines[1, 0][0].get_data()
        assert lowest == pytest.approx(np.linalg.eigvalsh(Pi(1j * omega).transpose(2, 0, 1))[:, 0])


def test_loaded_results_draw_the_same(tmp_path):
    lure = iqc.algorithms.gradient_descent(1, 10)
    local = iqc.Feedback(ct.ss(1.2, 1, -0.7, 0, 1), iqc.Saturation(1)).region()
    cases = [(mixed(0.1), plots.bound), (lag().margin(), plots.tightness), (lure.rate(), plots.decay)]
    for result, draw in [*cases, (lure.analyze(), plots.nyquist), (local, plots.region)]:
        result.save(tmp_path / "proof")
        here, there = (draw(one).lines[0, 0] for one in (result, iqc.load(tmp_path / "proof")))
        for first, second in zip(here, there, strict=True):
            assert first.get_xydata() == pytest.approx(second.get_xydata(), nan_ok=True)


def test_given_axes_are_used_and_no_figure_is_made():
    lure = iqc.algorithms.gradient_descent(1, 10)
    for thing in (lag().gain(), lag().margin(), lure.rate(), lure, iqc.sweep(point, gain=[0.5])):
        ax = Figure().subplots()
        plot = plots.plot(thing, ax=ax)
        assert isinstance(plot, ct.ControlPlot) and plot.axes[0, 0] is ax and plot.figure is ax.figure
    assert not plt.get_fignums()


def test_errors_name_the_cause_and_leave_no_figure():
    gain, unstable = lag().gain(), iqc.Feedback(ct.ss(1, [[1, 1]], [[1], [1]], 0), iqc.Sector(0, 1)).gain()
    for call, error, words in [
        (lambda: plots.bound(unstable), ValueError, "nothing was proven"),
        (lambda: plots.bound(replace(gain, rejected=True)), ValueError, "nothing was proven"),
        (lambda: plots.bound(1.5), TypeError, "takes a Result"),
        (lambda: plots.decay(gain), ValueError, "not 'gain'"),
        (lambda: plots.bound(gain, ax="left"), ValueError, "Matplotlib axes"),
        (lambda: plots.bound(gain, omega=[-1, 1]), ValueError, "none negative"),
        (lambda: plots.bound(gain, samples=10**6), ValueError, "limit is 1000"),
        (lambda: plots.decay(lag().rate(), timepts=[1, 2]), ValueError, "from 0"),
        (lambda: plots.envelope(lag().rate(), concede=2), ValueError, "concede"),
        (lambda: plots.costs(gain, factor=1), ValueError, "factor"),
        (lambda: plots.nyquist(lag()), ValueError, "one scalar"),
        (lambda: plots.plot(iqc.algorithms.sgd(1, 10, 0.05).rate()), ValueError, "result of a Feedback"),
        (lambda: plots.sweep(iqc.sweep(point, gain=[3])), ValueError, "RuntimeError: no"),
        (lambda: plots.sweep(iqc.sweep(lambda **_: 1, a=[1, 2], b=[1, 2], c=[1, 2])), ValueError, "has 3"),
        (lambda: plots.plot([LAG]), TypeError, "not list"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert not plt.get_fignums()


def test_proven_values_are_rounded_to_the_safe_side():
    assert [rounded(2.70521, True), rounded(1.61069, False), rounded(0.99993121, True)] == [
        "2.706",
        "1.61",
        "0.99993121",
    ]
    for value in np.exp(np.random.default_rng(0).normal(0, 8, 200)):
        assert value * 0.999 <= float(rounded(value, False)) <= value <= float(rounded(value, True)) <= value * 1.001
