"""Block diagrams, against `control.interconnect` of their members and against closed forms."""

import runpy
from pathlib import Path

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

POINTS = np.array([0.3 + 0.7j, 2j, 30j])
m = iqc.Parameter(1, 2, name="m")
PLANT = iqc.tf([1], [m, 1], inputs="u", outputs="y", name="plant")
ERROR = ct.summing_junction(["r", "-y"], "e")


def gain(value, inputs, outputs, **keywords):
    return ct.ss([], [], [], value, inputs=inputs, outputs=outputs, **keywords)


@pytest.fixture(scope="module")
def servo():
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "servo.py"))


def test_the_servo(servo):
    """The figures come from a grid over the members with the exact delay, refined at its worst point."""
    assert {block.name: block.nv for block in servo["loop"].delta} == {"JL": 1, "k": 1, "tau": 1, "sat": 1}
    result, margin = servo["gain"], servo["margin"]
    assert 2.7028 <= result.bound <= 2.7028 * 1.01
    assert result.witness.named == pytest.approx({"JL": 9.6e-4, "k": 21, "tau": 0.008, "sat": 0.5})
    assert 1.59 <= margin.bound <= margin.attained == pytest.approx(1.6112, rel=2e-3)
    assert margin.witness.named["JL"] == pytest.approx(1.058e-3, rel=1e-2)


def test_the_servo_matches_its_equations(servo):
    rng, s = np.random.default_rng(0), POINTS * 20
    for JL, k, tau, slope in rng.uniform([6.4e-4, 21, 0, 0.5], [9.6e-4, 39, 0.008, 1], (5, 4)):
        shaft = k + 0.015 * s
        motor = 2e-4 * s**2 + 1e-3 * s + shaft + slope * (1 + 0.04 * s / (0.006 * s + 1)) * np.exp(-tau * s)
        truth = 1 / (JL * s**2 + 2e-3 * s + shaft - shaft**2 / motor)
        np.testing.assert_allclose(servo["loop"].at(JL=JL, k=k, tau=tau, sat=slope)(s), truth, rtol=1e-8)


def test_the_servos_witnesses_simulate(servo):
    worst = servo["gain"].witness.simulate()
    assert (worst.input_labels, worst.output_labels) == (["d"], ["load"])
    assert abs(worst.outputs[len(worst.time) * 3 // 4 :]).max() == pytest.approx(2.7028, rel=0.01)
    growing = abs(servo["margin"].witness.simulate().outputs)
    assert growing[-len(growing) // 10 :].max() > growing[len(growing) // 2 : len(growing) * 6 // 10].max()


@pytest.mark.parametrize("dt", [0, 0.1, True])
def test_vectors_sums_and_blocks_as_python_control_wires_them(dt):
    rng = np.random.default_rng(2)
    A, B, C = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), rng.normal(size=(2, 3))
    plant = iqc.ss(A + np.diag([m, 1 / m, 0]), B, C, 0, dt, inputs=["u[0]", "u[1]"], outputs=["y[0]", "y[1]"])
    fixed = [
        ct.summing_junction(["r", "-y"], "e", dimension=2),
        ct.ss(-np.eye(2), np.eye(2), B[:2], C[:, :2], dt, inputs=["e[0]", "e[1]"], outputs=["v[0]", "v[1]"]),
        ct.tf([1], [1, 0.5], dt, inputs="dist", outputs="u[1]"),
    ]
    names = {"inputs": ["r", "dist"], "outputs": ["y", "u[0]"]}
    loop = iqc.interconnect([iqc.Sector(0, 1, size=2, name="f", inputs="v", outputs="u"), plant, *fixed], **names)
    slopes = np.diag([0.2, 0.9])
    truth = ct.interconnect([gain(slopes, ["v[0]", "v[1]"], ["u[0]", "u[1]"]), plant.at(m=1.1), *fixed], **names)
    member = loop.at(m=1.1, f=slopes)
    np.testing.assert_allclose(member(POINTS), truth(POINTS), rtol=1e-9, atol=1e-13)
    assert (member.input_labels, member.output_labels) == (truth.input_labels, truth.output_labels)
    assert member.dt is dt or member.dt == dt != 1


def test_wiring_by_hand():
    controller = ct.tf([2], [1, 0], name="K")
    block = iqc.Parameter(1, 3, name="g")
    wires = [["plant.u", "g.y[0]"], ["g", "K"], ["K", ("plant", "y", -0.5)]]
    loop = iqc.interconnect(
        [PLANT, controller, block], wires, ["K"], ["plant.y", "plant.u"], inputs="r", outputs=["y", "u"]
    )
    forward = 6 / POINTS / (2 * POINTS + 1)
    closed = forward / (1 + 0.5 * forward)
    np.testing.assert_allclose(loop.at(m=2, g=3)(POINTS)[:, 0], [closed, closed * (2 * POINTS + 1)])


@pytest.mark.parametrize("size", [1e-12, 3, 1e12])
def test_feedthrough_loops_are_solved(size):
    parts = [ERROR, gain(size, "e", "u"), iqc.tf([m, 1], [size, size], inputs="u", outputs="y")]
    forward = (2 * POINTS + 1) / (POINTS + 1)
    np.testing.assert_allclose(
        iqc.interconnect(parts, inputs="r", outputs="y").at(m=2)(POINTS), forward / (1 + forward)
    )


def test_a_parameter_in_several_parts_is_one():
    shared = iqc.Parameter(1, 2, name="m", inputs="e", outputs="u")
    loop = iqc.interconnect([PLANT, shared, ERROR], inputs="r", outputs="y")
    assert [block.name for block in loop.blocks] == ["m"]
    np.testing.assert_allclose(loop.at(m=2)(POINTS), 2 / (2 * POINTS + 3))


def test_a_system_alone_is_a_loop_whose_proof_covers_its_range():
    damping = iqc.Parameter(0.2, 0.5, name="zeta", nominal=0.45)
    loop = iqc.interconnect(iqc.tf([1], [1, 2 * damping, 1]))
    result = loop.gain()
    peak = 1 / (2 * 0.2 * np.sqrt(1 - 0.2**2))
    assert peak <= result.bound <= peak * 1.01
    assert result.witness.named == pytest.approx({"zeta": 0.2})
    assert loop.margin(of="zeta").bound == pytest.approx(0.45 / 0.25, rel=3e-3)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_an_inertia_in_any_unit(unit):
    J = iqc.Parameter(1 * unit, 3 * unit, name="J")
    result = iqc.interconnect(iqc.ss(-unit / J, 1, 1, 0)).gain()
    assert 3 <= result.bound <= 3.01
    assert result.witness.values == pytest.approx((3 * unit,))


def test_a_varying_parameter_keeps_its_rate_and_its_witness_is_physical():
    """x'' + 0.1 x' + k x = 0 is stable for each constant k, and parametric resonance destabilizes it."""

    def loop(rate):
        k = iqc.Parameter(10, 20, name="k", rate=rate)
        return iqc.interconnect(iqc.ss([[0, 1], [-k, -0.1]], [0, 1], [1, 0], 0))

    assert loop(0).analyze().certified
    result = loop(np.inf).analyze()
    assert not result.certified
    values = result.witness.values[0].values
    assert values.min() >= 10 and values.max() <= 20
    response = abs(result.witness.simulate().outputs)
    assert response[-len(response) // 4 :].max() > 10 * response[: len(response) // 4].max()


def test_a_proof_covers_the_rate_of_a_parameter_that_divides():
    """The same oscillator, with the reciprocal of the stiffness as its parameter."""

    def loop(rate):
        compliance = iqc.Parameter(0.05, 0.1, name="compliance", rate=rate)
        return iqc.interconnect(iqc.ss([[0, 1], [-1 / compliance, -0.1]], [0, 1], [1, 0], 0))

    assert loop(0).analyze().certified and not loop(np.inf).analyze().certified


def test_a_transfer_function_keeps_its_hidden_unstable_pole():
    hidden = ct.tf([1, -1], [1, 0, -1], inputs="e", outputs="u")
    assert not iqc.interconnect([PLANT, hidden, ERROR], inputs="r", outputs="y").analyze().certified


def test_equal_names_of_parts_and_signals_do_no_harm():
    parts = [PLANT, gain(2, "e", "k", name="plant"), iqc.Parameter(1, 2, name="k", inputs="k", outputs="u"), ERROR]
    loop = iqc.interconnect(parts, inputs=("r",), outputs=("k", "y"))
    np.testing.assert_allclose(loop.at(k=2).dcgain().ravel(), [0.4, 0.8])


def test_unused_outputs():
    sensor = gain([[1], [2]], "y", ["seen", "spare"])
    with pytest.warns(UserWarning, match="spare"):
        iqc.interconnect([PLANT, sensor], inputs="u", outputs="seen")
    loop = iqc.interconnect(
        [PLANT, sensor, gain(1, "idle", "u")], inputs="u", outputs="seen", ignore_outputs="spare", ignore_inputs="idle"
    )
    assert loop.nominal().dcgain() == pytest.approx(1)


@pytest.mark.parametrize(
    ("parts", "names", "message"),
    [
        ([gain(1, "err", "u")], {}, r"input 'err' of part 3 is not connected"),
        ([gain(1, "e", "U")], {}, r"input 'u' of plant is not connected.*did you mean 'U'"),
        ([gain(1, "e", "u")], {"inputs": "ref"}, r"'ref' among its inputs"),
        ([gain(1, "e", "u")], {"outputs": "yy"}, r"'yy' among its outputs.*did you mean 'y'"),
        ([gain(1, "e", "u")], {"outputs": ["y", "y"]}, r"twice.*'y'"),
        ([gain(1, "e", "u")], {"ignore_outputs": "q"}, r"'q'"),
        (
            [gain(1, "e", "u"), iqc.Saturation(1, inputs="u", outputs="clipped")],
            {},
            r"output 'clipped' .* not connected",
        ),
        ([gain(1, "e", "u"), iqc.Saturation(1)], {}, r"input 'u\[0\]' of part 4 \(Saturation\)"),
        ([gain([[1, 1]], ["e", "u"], "u")], {}, r"algebraic loop through \['u'\] is ill-posed"),
        ([gain([[1, 0.1]], ["e", "q"], "u"), gain(10, "u", "q")], {}, r"through \['u', 'q'\] is ill-posed"),
        (
            [gain([[1, 1]], ["e", "q"], "u"), iqc.Parameter(0, 2, inputs="u", outputs="q")],
            {},
            r"\['u', 'q'\] is ill-posed",
        ),
        ([ct.tf(1, [1, 0], 0.1, inputs="e", outputs="u")], {}, r"signal 'u' joins, have mixed timebases"),
        ([ct.tf(1, [1, 0], 1, inputs="e", outputs="q"), gain(1, "q", "u")], {}, r"'y'.*'q'.*mixed timebases"),
        ([ct.tf([1, 0], 1, inputs="e", outputs="u")], {"outputs": "u"}, r"from \['e'\] to \['u'\] is improper"),
        ([iqc.Sector(0, 1, size=2, inputs=["e"], outputs="u")], {}, r"2 signals where it names \['e'\]"),
        ([iqc.Parameter(1, 3, name="m", inputs="e", outputs="u")], {}, "two different parameters are named 'm'"),
    ],
)
def test_errors_name_the_signal(parts, names, message):
    with pytest.raises(ValueError, match=message):
        iqc.interconnect([PLANT, ERROR, *parts], **{"inputs": "r", "outputs": "y", **names})


@pytest.mark.parametrize("part", [2.0, ct.nlsys(None, lambda t, x, u, p: u**3, inputs="e", outputs="u")])
def test_parts_of_the_wrong_kind(part):
    with pytest.raises(TypeError, match=r"part.*(float|not linear)"):
        iqc.interconnect([PLANT, ERROR, part], inputs="r", outputs="y")
