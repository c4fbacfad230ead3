"""A loop's members as systems, against closed forms and hand-written simulations."""

import control as ct
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import iqc_control as iqc

POINTS = np.array([0.3 + 0.7j, 2j])


def around(block, pole=-1.0, dt=0, direct=0.0, sign=-1):
    """x' = pole x + sign w + d, v = x + direct (sign w + d), e = x."""
    G = ct.ss(pole, [[1, 1]], [[1], [1]], [[direct, direct], [0, 0]], dt, inputs=["w", "push"], outputs=["v", "x"])
    return iqc.Feedback(G, block, sign)


def test_linear_members_have_the_users_names_and_timebase():
    loop = around(iqc.Parameter(1, 3, name="k"), 0.5, True)
    for system, k in [(loop.nominal(), 2), (loop.at(3), 3), (loop.at(k=np.float32(1)), 1), (loop.at([[1.5]]), 1.5)]:
        assert type(system) is ct.StateSpace
        assert (system.input_labels, system.output_labels) == (["push"], ["x"]) and system.dt is True
        np.testing.assert_allclose(system(POINTS), 1 / (POINTS - 0.5 + k))


def test_tied_entries_and_a_loop_without_a_performance_channel():
    k = iqc.Parameter(0, 1, name="k")
    loop = iqc.Feedback(ct.ss(-np.eye(3), np.eye(3), np.diag([1, 2, 3]), 0), [k, iqc.Sector(0, 1), k], -1)
    np.testing.assert_allclose(np.diag(loop.at(1, 0.25, 1).A), [-2, -1.5, -4])
    with pytest.raises(ValueError, match="'k' are one parameter"):
        loop.at(1, 0.25, 0)


def test_samples_are_seeded_members():
    loop = around(iqc.Parameter(1, 3))
    poles = [system.poles().real.item() for system in loop.sample(40, seed=3)]
    assert (min(poles), max(poles)) == (-4, -2) and len(set(poles)) > 10
    assert poles == [system.poles().real.item() for system in loop.sample(40, 3)]


BLOCKS = [
    iqc.Parameter(-1, 2, rate=0.3),
    iqc.Parameter(-1, 2, size=2, rate=np.inf),
    iqc.Periodic(0, 1, 4),
    iqc.Sector(-1, 2, size=2),
    iqc.Sector(0.5, np.inf),
    iqc.SlopeRestricted(0.1, 2, odd=True, size=2),
    iqc.SlopeRestricted(-1, 1, size=2, repeated=True),
    iqc.Gradient(1, 10, size=2),
    iqc.Polytope([[[1, 0]], [[0, 1]], [[-1, -1]]], rate=0.5),
    iqc.Dynamics(0.5, shape=(2, 1)),
    iqc.NormBounded(2),
    iqc.Delay(3, rate=1),
    iqc.Saturation(2),
    iqc.Deadzone(0.1),
    iqc.RateLimit(1, 5),
]


@pytest.mark.parametrize("block", BLOCKS, ids=repr)
@pytest.mark.parametrize("dt", [0, 0.5])
def test_whatever_a_block_offers_is_accepted_and_simulates(block, dt):
    rng = np.random.default_rng(0)
    G = ct.ss(0.5 if dt else -1, np.full((1, block.nw + 1), -0.02), np.ones((block.nv + 1, 1)), 0, dt)
    loop = iqc.Feedback(G, block)
    members = [block.draw(rng, dt) for _ in range(8)] + [block.member(rng.random(block.freedom), dt)]
    for member in [*members, block.nominal_member(dt)]:
        assert loop.at(member).shape == (1, 1)
    if getattr(block, "hi", 0) < np.inf:
        response = loop.simulate(members[:1], 0.5 * np.arange(4))
        assert 0 < abs(response.outputs).max() < 1
    assert len(loop.sample(2, 0)) == 2


@pytest.mark.parametrize(
    ("block", "value"),
    [
        (iqc.Parameter(1, 3, name="b"), 3.001),
        (iqc.Parameter(1, 3, name="b"), np.nan),
        (iqc.Parameter(1, 3, name="b"), np.tanh),
        (iqc.Parameter(1, 3, name="b"), np.eye(2)),
        (iqc.Parameter(1, 3, name="b"), iqc.Schedule(np.array([0, 1]), np.array([1, 2]), 2)),
        (iqc.Parameter(1, 3, name="b", rate=0.5), iqc.Schedule(np.array([0, 1]), np.array([1, 2]), 2, True)),
        (iqc.Parameter(1, 3, name="b", rate=np.inf), iqc.Schedule(np.array([0, 1]), np.array([1, 4]), 2)),
        (iqc.Delay(1, name="b"), 1.5),
        (iqc.Delay(1, name="b"), -0.5),
        (iqc.Sector(0.5, 1, name="b"), np.tanh),
        (iqc.Sector(0, 1, name="b"), ct.tf(1, [1, 1])),
        (iqc.SlopeRestricted(0, 1, name="b"), lambda v: v * np.sin(v) ** 2),
        (iqc.SlopeRestricted(0, 1, odd=True, name="b"), lambda v: np.maximum(v, 0)),
        (iqc.Gradient(1, 2, name="b"), 2.5),
        (iqc.Dynamics(1, name="b"), ct.tf(1.1, [1, 1])),
        (iqc.Dynamics(1, name="b"), ct.tf(0.1, [1, -1])),
        (iqc.Dynamics(1, name="b"), ct.tf(0.1, [1, 0], 1)),
        (iqc.NormBounded(1, name="b"), -2),
        (iqc.Polytope([1, 2], name="b"), 0.9),
        (iqc.Saturation(1, name="b"), 0.5),
    ],
)
def test_values_outside_the_set_are_refused_by_name(block, value):
    with pytest.raises(ValueError, match=r"\bb\b"):
        around(block).at(b=value)


def test_other_mistakes():
    loop = around(iqc.Parameter(0, 2, name="k"), direct=1.0, sign=1)
    for call, message in [
        (lambda: loop.at(kk=1), r"'kk'.*\['k'\]"),
        (lambda: loop.at(1, 2), "one value for each"),
        (lambda: loop.at(k=1), "ill-posed.*'k'"),
        (lambda: loop.sample(-1), "count"),
        (lambda: loop.simulate([0], [0, 1, 1]), "increasing"),
        (lambda: loop.simulate([0], [0, 1, 2], [1, 2]), "shape"),
        (lambda: loop.simulate([0], inputs=[1, 2, 3]), "timepts"),
        (lambda: loop.simulate([0], initial_state=[1, 2]), "1 states"),
        (lambda: around(iqc.Multiplier([[1, 0], [0, -1]], 1)).sample(), "no member of Constraint"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_nonlinear_member_follows_its_differential_equation():
    times = np.linspace(0, 5, 101)
    system = around(iqc.SlopeRestricted(0, 1, name="f")).nonlinear_system(f=np.tanh)
    response = ct.input_output_response(system, times, 3, [-2], solve_ivp_kwargs={"rtol": 1e-9, "atol": 1e-12})
    truth = solve_ivp(lambda t, x: -x - np.tanh(x) + 3, (0, 5), [-2], t_eval=times, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(response.outputs, truth.y[0], atol=1e-6)


@pytest.mark.parametrize("direct", [0.5, 4, 1e6])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_feedthrough_loop_through_a_saturation(direct, unit):
    inputs, x, truth = 2 * np.sin(np.arange(30.0)), 0.0, []
    for d in inputs:
        truth.append(x)
        w = brentq(lambda w, x=x, d=d: w - np.clip(x + direct * (d - w), -1, 1), -1, 1, xtol=1e-15)
        x = 0.5 * x - w + d
    response = around(iqc.Saturation(unit), 0.5, 0.1, direct).simulate(inputs=inputs * unit)
    np.testing.assert_allclose(response.outputs / unit, truth, atol=1e-8)


def test_coupled_feedthrough_loops():
    D = np.array([[-30.0, 20, 1], [-20, -5, 2], [1, 0, 0], [0, 1, 0]])
    system = iqc.Feedback(ct.ss([], [], [], D), [iqc.Saturation(1), iqc.Sector(0, 1)]).at(
        lambda v: np.clip(v, -1, 1), np.tanh
    )
    for d in np.linspace(-80, 80, 33):
        w = system.output(0, [], [d])
        v = D[:2] @ np.append(w, d)
        np.testing.assert_allclose(w, [np.clip(v[0], -1, 1), np.tanh(v[1])], atol=1e-7)


def test_a_schedule_of_a_physical_parameter():
    k = iqc.Parameter(2, 4, name="k", rate=np.inf)
    loop = iqc.interconnect(iqc.ss(1 / k, 1, 1, 0, 1))
    response = loop.simulate(
        {"k": iqc.Schedule(np.arange(2), np.array([2.0, 4.0]), 2)}, np.arange(4), initial_state=[1]
    )
    np.testing.assert_allclose(response.outputs, [1, 1 / 2, 1 / 8, 1 / 16])


@pytest.mark.parametrize("dt", [0, 0.01])
@pytest.mark.parametrize("speed", [1e-3, 1, 1e4])
def test_the_default_input_attains_the_peak_gain(dt, speed):
    G = ct.ss([[0, speed], [-speed, 0]], [[0, 0, speed], [speed, speed, 0]], [[0, 1], [1, 0]], 0)
    loop = iqc.Feedback(G.sample(dt / speed * 10) if dt else G, iqc.Parameter(0.2, 1), -1)
    response = loop.simulate([0.2])
    tail = slice(-len(response.time) // 6, None)
    ratio = np.linalg.norm(np.atleast_2d(response.y)[:, tail]) / np.linalg.norm(response.u[:, tail])
    assert ratio == pytest.approx(ct.linfnorm(loop.at(0.2))[0], rel=0.05)


@pytest.mark.parametrize("dt", [0, 1])
def test_a_member_outside_the_set_is_simulated_and_diverges(dt):
    response = around(iqc.Parameter(0, 0.1), 0.5 if dt else -0.5, dt).simulate([-0.7])
    assert not response.inputs.any()
    assert response.outputs[-1] / response.outputs[0] == pytest.approx(1.2 ** response.time[-1] if dt else np.exp(5))


def test_a_map_that_sustains_an_oscillation_shows_it():
    """The heavy-ball method cycles on this gradient, through three points that solve its linear pieces."""
    gradient = iqc.PiecewiseLinear(np.array([0.0, 1, 2]), np.array([0.0, 25, 26]), 25.0)
    method = ct.ss([[13 / 9, -4 / 9], [1, 0]], [[-1 / 9], [0]], [[1, 0]], 0, 1)
    response = iqc.Feedback(method, iqc.Gradient(1, 25)).simulate([gradient])
    np.testing.assert_allclose(np.sort(response.outputs[-3:]), np.array([-2208, 792, 2592]) / 1225)


def test_values_may_come_as_one_tuple_or_dictionary():
    loop = around(iqc.Parameter(1, 3, name="k"))
    assert loop.at((3,)).dcgain() == loop.at({"k": 3}).dcgain() == pytest.approx(1 / 4)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_varying_continuous_delay_against_its_integral(unit):
    """x' = d and y' = x(t - tau), so under a unit step and tau = t / 2, y is t² / 4 until tau falls again."""
    G = ct.ss(np.zeros((2, 2)), [[0, 1], [1 / unit, 0]], np.diag([unit, 1]), 0)
    triangle = iqc.Schedule(np.array([0, 4.0]), np.array([0, 2.0]), 8.0, True)
    times = np.linspace(0, 4, 41)
    response = iqc.Feedback(G, iqc.Delay(2, rate=0.5)).simulate([triangle], times, 1)
    np.testing.assert_allclose(response.outputs, times**2 / 4, atol=2e-3)


@pytest.mark.parametrize("dt", [0, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_uncertain_system_as_G(dt, sign):
    m, k = iqc.Parameter(2, 4, name="m"), iqc.Parameter(0.1, 0.3, name="k")
    G = iqc.ss(-1 / m, [[k, 0.1, 1]], [[0.5], [1], [1]], 0, dt, inputs=["a", "b", "push"], outputs=["p", "q", "x"])
    loop = iqc.Feedback(G, [iqc.Sector(0, 1, name="s"), k], sign)
    assert [block.name for block in loop.delta] == ["s", "k", "m"]
    member = loop.at(s=0.4, k=0.25, m=2.5)
    assert (member.input_labels, member.output_labels) == (["push"], ["x"])
    np.testing.assert_allclose(member(POINTS), 1 / (POINTS + 0.4 - sign * (0.25 * 0.4 * 0.5 + 0.1 * 0.25)))
    corners = [loop.at(a, b, c) for a in (0, 1) for b in (0.1, 0.3) for c in (2, 4)]
    worst = max(ct.linfnorm(corner)[0] for corner in corners)
    assert worst <= loop.gain().bound <= 1.01 * worst


def test_a_loop_that_python_control_closed_as_G():
    plant = iqc.tf([iqc.Parameter(1, 3, name="k")], [1, 3, 3, 0])
    G = ct.feedback(ct.ss([], [], [], 1), plant) * plant
    member, g = iqc.Feedback(G, iqc.Parameter(0, 0.1), -1).at(0.1, 3), 3 / (3 + 2j * (6j - 1))
    assert member[0, 0](2j) == pytest.approx(-g / (1 + 0.1 * g))
    with pytest.raises(ValueError, match="sizes do not match"):
        iqc.Feedback(plant, iqc.Sector(0, 1, size=2))


@pytest.mark.parametrize(
    ("G", "block", "timepts"),
    [
        (ct.ss(0, 2.57, -1, 0), iqc.RateLimit(2, 30), np.linspace(0, 3800, 2001)),
        (
            ct.ss(np.diag([-1, -1e3]), [[1], [1]], [[-1, -1]], 0),
            iqc.Parameter(1, 2),
            np.linspace(0, 1, 2001) ** 1.1 * 3e3,
        ),
        (ct.ss(0, 5, -1, -2), iqc.Saturation(1), np.linspace(0, 1500, 1001)),  # an algebraic loop
        (ct.ss(0.5, 1, -0.7, -2, 1), iqc.Saturation(1), np.arange(700)),
    ],
)
def test_a_simulation_runs_on_through_underflow(G, block, timepts):
    states = iqc.Feedback(G, block).simulate(timepts=timepts, initial_state=[22.0]).states
    assert np.isfinite(states).all() and abs(states[:, -1]).max() < 1e-9


def test_an_algebraic_loop_is_solved_down_to_underflow():
    loop = iqc.Feedback(ct.ss(0.5, 1, -0.7, -2, 1), iqc.SlopeRestricted(0, 1))
    states = loop.simulate([np.tanh], np.arange(700), initial_state=[1.0]).states[0]
    assert states[401] / states[400] == pytest.approx(0.5 - 0.7 / 3) and abs(states[-1]) < 1e-270
