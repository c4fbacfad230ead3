"""sensitivity(), and the pictures for a report: what they draw, against closed forms."""

import math

import control as ct
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import iqc_control as iqc
from iqc_control import plots

s = ct.tf("s")
NAME = "$a_{1$ <b>"


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def lag():
    """b / (s + a), whose worst member is 1.1 / (s + 1). Halving a range leaves a >= 1.5, or b <= 1.05."""
    return iqc.tf([iqc.Parameter(0.9, 1.1, name="b")], [1, iqc.Parameter(1, 3, name="a")])


def oscillator(name="c"):
    return iqc.tf([1], [1, iqc.Parameter(0.6, 1, name=name), 1])


def line(plot, label, row=0):
    (found,) = [one for one in plot.lines[row, 0] if str(one.get_label()).startswith(label)]
    return map(np.asarray, found.get_data())


@pytest.mark.parametrize(
    ("ask", "costs"),
    [
        (lambda loop: loop.gain(), {"a": 1 / 3, "b": 1 / 22}),
        (lambda loop: loop.gain(band=(2, 3)), {"a": 1 - math.sqrt(5 / 6.25), "b": 1 / 22}),
        (lambda loop: loop.h2(), {"a": 1 - 1.5**-0.5, "b": 1 / 22}),
        (lambda loop: loop.peak(), {"a": 1 - 1.5**-0.5, "b": 1 / 22}),
        (lambda loop: loop.peak(amplitude=3), {"a": 1 / 3, "b": 1 / 22}),
        (lambda loop: loop.step_info(effort=0.1).settling_time, {"a": 1 / 3, "b": 0}),
        (lambda loop: loop.rate(), {"a": 0.5, "b": 0}),
        (lambda loop: loop.margin("a"), {"a": 1, "b": 0}),
        (lambda loop: loop.margin("a", gain=2), {"a": 1, "b": 1.475 / 1.45 - 1}),
    ],
)
def test_sensitivity_matches_closed_forms(ask, costs, tmp_path):
    ask(iqc.interconnect(lag())).save(tmp_path / "proof.json")
    found = iqc.load(tmp_path / "proof.json").sensitivity()
    assert list(found) == ["a", "b"] and found == pytest.approx(costs, abs=2e-3)


def test_sensitivity_of_a_gain_margin():
    """k / (s + 1)³ is stable up to k = 8."""
    plant = iqc.tf([iqc.Parameter(1, 3, name="k")], [1, 3, 3, 1], inputs="u", outputs="y")
    loop = iqc.interconnect([plant, ct.tf(-1, 1, inputs="y", outputs="u")])
    assert loop.stability_margins(at="u").gain_up.sensitivity() == pytest.approx({"k": 3 / 2.5 - 1}, abs=2e-3)


def test_sensitivity_comes_from_proofs_without_members():
    disc = iqc.Constraint(iqc.Multiplier(np.diag([0.04, -1]), 1))
    G = ct.ss(-1, [[1, 2, 1]], [[1], [1], [1]], 0)  # the gain is 1 / (1 - f1 - 2 f2)
    result = iqc.Feedback(G, [disc, iqc.Sector(-0.2, 0.2, name="f")]).gain()
    assert result.sensitivity()["f"] == pytest.approx(1 / 3, abs=3e-3)
    assert "Proven gain" in plots.costs(result).axes[0, 0].get_xlabel()


def test_sensitivity_needs_a_bound():
    with pytest.raises(ValueError, match="no bound"):
        iqc.interconnect(lag()).analyze().sensitivity()
    with pytest.raises(ValueError, match="nothing was proven"):
        iqc.interconnect(lag() / (s - 1)).gain().sensitivity()
    with pytest.raises(ValueError, match="blocks of a Feedback"):
        iqc.algorithms.sgd(1, 10, 0.05).rate().sensitivity()


def test_costs_draws_the_largest_on_top():
    ax = plots.costs(iqc.interconnect(lag()).gain(), ax=Figure().subplots()).axes[0, 0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([-0.05, -1.1 / 3], rel=1e-3)


def test_bode_draws_the_envelope_the_worst_and_the_phase():
    plot = plots.bode(lag(), dB=True, Hz=True, omega_limits=[0.01, 10], samples=4)
    for label in ("proven envelope", "highest peak"):
        f, decibels = line(plot, label)
        assert f[[0, -1]] == pytest.approx([0.01, 10])
        assert decibels == pytest.approx(20 * np.log10(1.1 / abs(2j * np.pi * f + 1)), abs=0.01)
    f, phase = plot.lines[1, 0][1].get_data()
    assert phase == pytest.approx(-np.degrees(np.arctan(np.pi * f)))


def test_pictures_follow_the_settings_of_python_control(monkeypatch):
    result = iqc.interconnect(lag()).gain()
    assert plots.bound(result).axes[0, 0].get_yscale() == plots.plot(lag()).axes[0, 0].get_yscale() == "log"
    monkeypatch.setitem(ct.config.defaults, "freqplot.dB", True)
    monkeypatch.setitem(ct.config.defaults, "freqplot.Hz", True)
    for plot in (plots.bound(lag(), omega=[1, 2]), plots.bode(lag(), [1, 2], plot_phase=False)):
        f, decibels = line(plot, "nominal")
        assert (f[0], decibels[0]) == pytest.approx((0.5 / math.pi, -10 * math.log10(5)))
        assert (plot.axes[0, 0].get_xlabel(), plot.axes[0, 0].get_ylabel()[-4:]) == ("Frequency [Hz]", "[dB]")
    assert plots.tightness(result).axes[0, 0].get_xlabel() == "Frequency [Hz]"


def test_bode_says_what_its_envelope_is():
    labels = [
        plots.bode(G, samples=2).lines[0, 0][0].get_label()
        for G in (lag() / s, iqc.feedback(iqc.Sector(0, 1, name="f") * (1 / (s + 1)), 1), ct.c2d(lag(), 0.1))
    ]
    assert labels[0].endswith("not proven stable") and labels[1].startswith("proven: gain")
    assert labels[2] == "proven envelope"


def test_steps_marks_the_worst_members():
    info = iqc.interconnect(oscillator(NAME)).step_info(effort=0.1)
    plot = plots.plot(info, samples=3)
    t, y = line(plot, "largest overshoot: 37.2%")
    assert y == pytest.approx(ct.step_response(1 / (s**2 + 0.6 * s + 1), t).outputs, abs=1e-9)
    assert next(line(plot, "proven: settling"))[0] == info.settling_time.bound < t[-1]
    assert list(line(plot, "proven: overshoot"))[1][0] == pytest.approx(1 + info.overshoot.bound / 100)
    plot.figure.draw_without_rendering()
    assert NAME in plot.axes[0, 0].get_title() and not plot.axes[0, 0].title.get_parse_math()


def test_steps_of_a_response_that_returns_and_of_a_saturation():
    assert list(line(plots.steps(lag() * s, samples=2), "largest peak: 1.1"))[1][0] == pytest.approx(1.1)
    slewing = iqc.feedback(1 / s * iqc.Saturation(0.1, name="sat"), 1)
    t, y = line(plots.steps(slewing, np.linspace(0, 5, 11), samples=0), "nominal")
    assert y == pytest.approx(0.1 * t, abs=1e-5)
    with pytest.raises(ValueError, match="one input and one output"):
        plots.steps(ct.ss(-1, [[1, 1]], 1, 0))


def test_the_picture_of_a_peak_shows_its_input():
    result = iqc.interconnect(oscillator()).peak(amplitude=2, effort=0.1)
    plot = plots.plot(result)
    assert list(line(plot, "worst found"))[1].max() == pytest.approx(result.attained, rel=2e-3)
    assert set(plot.lines[1, 0][0].get_ydata()) == {-2, 2}


@pytest.mark.parametrize("dt", [0, 0.1])
def test_mu_and_disks_take_a_system(dt):
    P = ct.c2d(ct.tf(1, [1, 2, 1, 0]), dt) if dt else ct.tf(1, [1, 2, 1, 0])
    omega = np.geomspace(0.01, 30, 3000)
    alpha = min(ct.disk_margins(k * P, omega)[0] for k in (0.2, 0.5))
    L = iqc.Parameter(0.2, 0.5, name="k") * P
    label = iqc.plots.disk(L, samples=2, title="$L$").axes[0, 0].get_legend().get_texts()[0].get_text()
    assert float(label.split()[-1]) == pytest.approx(alpha, rel=3e-3)
    T = ct.feedback(0.3 * P, 1)
    closed = iqc.feedback(0.3 * P * (1 + iqc.Dynamics(0.5, name="D")), 1)
    hertz, decibels = (
        iqc.plots.mu(closed, dB=True, Hz=True, omega_limits=[0.01, 1], omega_num=9).lines[0, 0][0].get_data()
    )
    assert np.allclose(hertz, np.geomspace(0.01, 1, 9))
    assert np.allclose(decibels, ct.mag2db(0.5 * T.frequency_response(2 * np.pi * hertz).magnitude), atol=0.1)
    with pytest.raises(ValueError, match="at="):
        iqc.plots.disk(iqc.interconnect(closed))
