"""The built model against the written one, in rational or 400-bit arithmetic and without the toolbox's guard.

`IQC_SEEDS=2000 pytest tests/test_written_models.py` runs the random tests on that many seeds.
"""

import os
from fractions import Fraction

import control as ct
import flint
import numpy as np
import pytest
from flint import acb, acb_mat, fmpq, fmpq_mat, fmpq_poly

import iqc_control as iqc
from iqc_control.lft import matrices
from iqc_control.numerics import realization
from iqc_control.numerics.guard import ModelMismatch
from iqc_control.numerics.statespace import realize

SEEDS = range(int(os.environ.get("IQC_SEEDS", 30)))


@pytest.fixture(autouse=True)
def precision():
    with flint.ctx.workprec(400):
        yield


def rational(x):
    return fmpq(*float(x).as_integer_ratio())


def polynomial(coefficients):
    return fmpq_poly([rational(x) for x in coefficients[::-1]])


def balls(M):
    return acb_mat(*M.shape, M.ravel().tolist())


def response(G, point):
    pencil = balls(np.eye(len(G.A))) * acb(point) - balls(G.A)
    value = balls(G.C) * pencil.solve(balls(G.B)) + balls(G.D) if len(G.A) else balls(G.D)
    return np.array([complex(x) for x in value.entries()]).reshape(G.D.shape)


def not_stable(p, dt):
    """The distinct roots that are not stable, seen from z = 1 or s = 0."""
    return [complex(r - bool(dt)) for r, _ in p.complex_roots() if not (abs(r) < 1 if dt else r.real < 0)]


def characteristic(A):
    return fmpq_mat(*A.shape, [rational(x) for x in A.flat]).charpoly()


def random_entry(rng, dt):
    """Integrators, and slow, fast, unstable and lightly damped poles, multiplied out in floats."""
    poles = []
    for kind in rng.choice(5, rng.integers(1, 5), p=[0.2, 0.15, 0.35, 0.2, 0.1]):
        w = 10 ** rng.uniform(-2, 2)
        pair = w * (-(10 ** rng.uniform(-3, 0)) + 1j)
        poles += [[0], [w / 10], [-w], [pair, pair.conjugate()], [-1e-5 * w]][kind]
    zeros = rng.normal(size=rng.integers(len(poles) + 1)) * 10 ** rng.uniform(-1, 1)
    mapped = (lambda r: np.exp(np.array(r) * dt)) if dt else np.array
    gain = 10 ** rng.uniform(-3, 3) * (dt or 1) ** (len(poles) - len(zeros))
    lead = rng.choice([1, rng.uniform(0.1, 10)])
    return ct.tf(gain * np.atleast_1d(np.poly(mapped(zeros))), lead * np.poly(mapped(poles)).real, dt)


@pytest.mark.parametrize("seed", SEEDS)
def test_transfer_matrices_keep_their_poles_and_their_response(seed):
    rng = np.random.default_rng(seed)
    dt = [0, 0, 0.1, 1e-2, 1e-3, 1e-4][seed % 6]
    a, b, c = (random_entry(rng, dt) for _ in range(3))
    G = ct.combine_tf([[[a]], [[a, a], [b, b]], [[a, b]], [[a, b], [c, 2 * a]], [[a, 0], [b, c]]][rng.integers(5)])
    try:
        built = realize(G)
    except ValueError as error:
        assert "ambiguous" in str(error) and not G.issiso()
        pytest.skip("entries share a pole up to rounding")
    entries = {key: (polynomial(G.num_array[key]), polynomial(G.den_array[key])) for key in np.ndindex(G.shape)}
    ours = not_stable(characteristic(built.A), dt)
    written = [pole for _, den in entries.values() for pole in not_stable(den, dt)]
    for these, those in ((written, ours), (ours, written)):
        for pole in these:
            assert min((abs(pole - other) for other in those), default=1) <= 1e-7 * abs(pole) + 1e-15 * bool(dt)
    points = [np.exp((0.1 + 1j) * w * dt) if dt else (0.1 + 1j) * w for w in np.logspace(-3, 2, 6) / max(50 * dt, 1)]
    found = np.array([response(built, point) for point in points])
    for key, pair in entries.items():
        num, den = map(flint.acb_poly, pair)
        true = np.array([complex(num(acb(point)) / den(acb(point))) for point in points])
        assert (abs(found[(..., *key)] - true) <= 1e-6 * abs(true) + 1e-11 * abs(true).max() + 1e-80).all()


def random_parameters(rng):
    units = 10 ** rng.uniform(-6, 6, 3)
    lows = [rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9), rng.choice([0, -0.5, 0.3])]
    return [iqc.Parameter(lo * u, u, name=name) for name, lo, u in zip("abc", lows, units, strict=True)], units


def corners(rng, parameters):
    ends = [[p.lo for p in parameters], [p.hi for p in parameters]]
    return [*ends, [rng.choice([p.lo, p.hi]) for p in parameters], [rng.uniform(p.lo, p.hi) for p in parameters]]


def static_member(loop, values):
    """The one row of a static loop, closed in high precision. A `Deviation` multiplies by p - nominal."""
    offsets = [block.parameter.middle if hasattr(block, "parameter") else 0 for block in loop.delta]
    gain, offset = (balls(np.diag(np.repeat(x, [block.nv for block in loop.delta]))) for x in (values, offsets))
    D, k, delta = loop.G.D, loop.nv, gain - offset
    inner = (balls(np.eye(k)) - balls(D[:k, :k]) * delta).solve(balls(D[:k, k:]))
    return [float(x.real) for x in (balls(D[k:, k:]) + balls(D[k:, :k]) * delta * inner).entries()]


def random_formula(rng, depth, positive=False):
    """A function of a conversion of constants and three parameters of size 1, the last of which may be zero."""
    if depth == 0:
        k, number = rng.integers(-1, 2 if positive else 3), rng.uniform(0.5, 2)
        return lambda n, *p: p[k] if k >= 0 else n(number)
    kind, small = rng.integers(4), 10 ** rng.uniform(-25, 0)
    f, g = random_formula(rng, depth - 1, positive), random_formula(rng, rng.integers(depth), positive or kind == 2)
    return [
        lambda *x: f(*x) + g(*x),
        lambda *x: f(*x) * g(*x),
        lambda *x: f(*x) / g(*x),
        lambda *x: f(*x) + x[0](small) * g(*x),
    ][kind]


@pytest.mark.parametrize("seed", sorted({*SEEDS, 668}))  # at 668 the reduction fails, and the guard sees it
def test_expressions_keep_every_term(seed):
    rng = np.random.default_rng(seed)
    parameters, units = random_parameters(rng)
    parameters[2] = iqc.Parameter(max(parameters[2].lo, 0), parameters[2].hi, name="c")  # so that no terms cancel
    formulas = [random_formula(rng, rng.integers(1, 4)) for _ in range(4)]
    scaled = [p / float(u) for p, u in zip(parameters, units, strict=True)]
    system = iqc.ss([], [], [], [[*scaled, *(f(float, *scaled) for f in formulas)]])
    loop = iqc.interconnect(system)
    for values in corners(rng, parameters):
        exact = [Fraction(x) / Fraction(u) for x, u in zip(values, units, strict=True)]
        true = [float(f(Fraction, *exact)) for f in formulas]
        np.testing.assert_allclose(system.at(**dict(zip("abc", values, strict=True))).D[0, 3:], true, rtol=1e-9)
        np.testing.assert_allclose(static_member(loop, values)[3:], true, rtol=1e-4, atol=1e-14 * (0 in true))


def random_diagram(rng, depth, dt):
    """A function of a feedback operation, the variable s or z, a conversion of constants, and three parameters."""
    if depth == 0:
        f, g, kind = random_formula(rng, 1), random_formula(rng, 1, True), rng.integers(4)
        w = 10 ** rng.uniform(-1, 1)

        def leaf(_, x, n, *p):
            s = (x - n(1)) / n(dt) if dt else x
            return [
                lambda: f(n, *p) / (s + n(w) * g(n, *p)),
                lambda: (s + f(n, *p)) / (g(n, *p) * s * s + n(0.1) * s + n(w)),
                lambda: g(n, *p) / (s * (s - n(w / 10)) * (p[0] * s + n(w))),
                lambda: n(w) + f(n, *p) / s,
            ][kind]()

        return leaf
    G, H, kind = random_diagram(rng, depth - 1, dt), random_diagram(rng, rng.integers(depth), dt), rng.integers(4)
    return [
        lambda *x: G(*x) * H(*x),
        lambda *x: G(*x) + H(*x),
        lambda *x: G(*x) - x[5] * H(*x),
        lambda *x: x[0](G(*x), H(*x) * x[3] / (x[1] + x[2](0.5))),
    ][kind]


@pytest.mark.parametrize("seed", SEEDS)
def test_diagrams_keep_their_response(seed):
    rng = np.random.default_rng(seed)
    dt = [0, 2.0**-3, 2.0**-10, 2.0**-14][seed % 4]  # powers of two, since python-control rounds (z - 1) / dt
    parameters, units = random_parameters(rng)
    diagram = random_diagram(rng, rng.integers(3), dt)
    scaled = [p / float(u) for p, u in zip(parameters, units, strict=True)]
    one = scaled[0] / scaled[0]  # it keeps python-control from multiplying polynomials out in floats
    x = iqc.tf([one, 0], [1], dt)
    system = iqc.ss(diagram(iqc.feedback, x, lambda value: value * one, *scaled) + 0 * x, inputs="e", outputs="y")
    loop = iqc.interconnect([system, ct.summing_junction(["r", "d"], "e")], inputs=["r", "d"], outputs="y")
    for values in corners(rng, parameters):
        exact = [acb(float(value)) / float(u) for value, u in zip(values, units, strict=True)]
        member = loop.at(**{n: v for n, v in zip("abc", values, strict=True) if n in [b.name for b in loop.delta]})
        points = [np.exp((0.3 + 1j) * w * dt) if dt else (0.3 + 1j) * w for w in (0.03, 0.5, 7)]
        true = np.array([complex(diagram(lambda G, H: G / (1 + G * H), acb(x), acb, *exact)) for x in points])
        found = [response(member, point)[0, 0] for point in points]
        np.testing.assert_allclose(found, true, rtol=1e-6, atol=1e-9 * max(abs(true).max(), 1))


VALUES = {"a": 1.25, "b": -0.5, "D": 0.375}
A, B, DELTA = iqc.Parameter(1, 2, name="a"), iqc.Parameter(-1, -0.25, name="b"), iqc.Dynamics(0.5, name="D")


def random_part(rng, dt):
    """A system, proper or not, with its exact numerator and denominator at `VALUES`."""
    c, x, (a, b, d) = rng.uniform(0.3, 3, 4), iqc.tf([1, 0], [1], dt), VALUES.values()
    system, num, den = [
        lambda: (ct.tf(c[:3], [1, 0], dt), c[:3], [1, 0]),
        lambda: (c[0] * A + c[1] * B * x, [c[1] * b, c[0] * a], [1]),
        lambda: (iqc.ss([[0, 1], [-c[0] * A, B]], [0, A], [c[1], 0], 0, dt), [c[1] * a], [1, -b, c[0] * a]),
        lambda: (iqc.ss(c[0] * A, 1, B, c[1], dt), [c[1], b - c[1] * c[0] * a], [1, -c[0] * a]),
        lambda: (c[0] * B / (A * x + c[1]), [c[0] * b], [a, c[1]]),
        lambda: (c[0] + ct.tf([1, c[1]], [1, c[2]], dt) * DELTA, [c[0] + d, c[0] * c[2] + d * c[1]], [1, c[2]]),
    ][rng.integers(6)]()
    return (system if hasattr(system, "atoms") else A / A * system), polynomial(num), polynomial(den)


def random_loop(rng, dt, depth):
    """The denominator keeps every pole of the block diagram, hidden or not."""
    if not depth:
        return random_part(rng, dt)
    (G, n, d), (H, m, e) = (random_loop(rng, dt, rng.integers(depth)) for _ in range(2))
    return [
        lambda: (G * H, n * m, d * e),
        lambda: (G - H, n * e - m * d, d * e),
        lambda: (iqc.feedback(G, H), n * e, d * e + n * m),
        lambda: (G / (1 + H * G), n * e, d * e + n * m),
        lambda: (H * G / (G * H + 2), n * m, 2 * d * e + n * m),
    ][rng.integers(5)]()


@pytest.mark.parametrize("seed", SEEDS)
def test_improper_parts_blocks_and_quotients_keep_the_response_and_the_poles(seed):
    rng, dt = np.random.default_rng(seed), seed % 2
    try:
        system, num, den = random_loop(rng, dt, 2)
        for k in range(num.degree() - den.degree()):
            lag = ct.tf(1, [1, 4 + k], dt)
            system, den = system * lag if seed % 3 else lag * system, den * polynomial([1, 4 + k])
    except ValueError as error:
        assert "can be zero" in str(error)
        pytest.skip("the loop is ill-posed for some member")
    member = system.at(**{name: VALUES[name] for name in system.repetitions})
    for point in (0.1 + 0.2j, 0.3 + 1j, 9j):
        true = flint.acb_poly(num)(acb(point)) / flint.acb_poly(den)(acb(point))
        assert response(member, point)[0, 0] == pytest.approx(complex(true), rel=1e-7)
    assert member.nstates == den.degree()
    for point in (fmpq(1, 3), fmpq(-7, 3)):
        assert float(characteristic(member.A)(point) * den.leading_coefficient() / den(point)) == pytest.approx(1)


@pytest.mark.parametrize("seed", SEEDS)
def test_nonlinear_and_varying_blocks_act_in_the_order_written(seed):
    rng, steps = np.random.default_rng(seed), np.arange(8)
    gains, u = rng.uniform(-1, 2, len(steps)), rng.normal(0, 2, len(steps))
    leaves = [
        (iqc.Saturation(1, name="clip"), lambda v: np.clip(v, -1, 1)),
        (iqc.Periodic(-1, 2, 8, name="periodic"), lambda v: gains * v),
        (iqc.Parameter(-1, 2, rate=np.inf, name="varying"), lambda v: gains[::-1] * v),
        (iqc.Delay(2, name="late"), lambda v: np.r_[0, 0, v[:-2]]),
        (ct.tf([2, 3], [1, 0], 1), lambda v: 2 * v + 3 * np.r_[0, v[:-1]]),
    ]

    def formula(depth):
        if not depth:
            return leaves[rng.integers(len(leaves))]
        (G, g), (H, h) = formula(depth - 1), formula(rng.integers(depth))
        return (G * H, lambda v: g(h(v))) if rng.random() < 0.6 else (G - 2 * H, lambda v: g(v) - 2 * h(v))

    system, function = formula(3)
    loop = iqc.interconnect(iqc.ss(system * ct.ss([], [], [], 1, 1)))
    values = {"periodic": iqc.Schedule(steps, gains, 8), "varying": iqc.Schedule(steps, gains[::-1], 8), "late": 2}
    members = [values.get(block.name, block.nominal_member(1)) for block in loop.delta]
    np.testing.assert_allclose(loop.simulate(members, steps, u).outputs, function(u), atol=1e-9)


P = iqc.Parameter(0, 1, name="p")


@pytest.mark.parametrize("small", [1e-15, 1e-30])
@pytest.mark.parametrize(
    "build",
    [
        lambda small: iqc.ss(small - P, 1, 1, 0),
        lambda small: iqc.ss(small - P**2 / (1 + P), 1, 1, 0),
        lambda small: iqc.ss(small - P + 1 - 1, 1, 1, 0),
        lambda small: iqc.tf([1], [1, P - small]),
        lambda small: iqc.feedback(ct.ss(small, 1, 1, 0), P),
    ],
)
def test_a_small_term_is_kept_where_the_rest_of_its_entry_vanishes(build, small):
    loop = iqc.interconnect(build(small))
    assert loop.at(p=0).A.item() == pytest.approx(small, rel=1e-12, abs=0)


def test_what_is_left_of_a_cancellation_is_kept():
    big, k = 1e15, iqc.Parameter(0.4, 0.6, name="k")
    closed = iqc.feedback(iqc.feedback(iqc.ss(big + 1, k / k, 1, 0), big), k)
    assert closed.at(k=0.5).A.item() == 0.5 and not iqc.interconnect(closed).analyze()
    assert ((big + 1) * k - big * k).at(k=0.6) == 0.6
    gain = iqc.ss(iqc.Parameter(1, 3, name="g"))
    assert ((big + 1) * gain - big * gain).at(g=3).D.item() == 3
    assert (iqc.ss(big + 1, big, 1, k / k) ** -1).nominal().A.item() == 1


def test_the_guard_refuses_a_realization_with_a_moved_pole(monkeypatch):
    def moved(den, discrete, split=realization.split):
        return split(den + fmpq(1, 10**16), discrete)

    monkeypatch.setattr(realization, "split", moved)
    with pytest.raises(ModelMismatch, match=r"entry \[0, 0\] of G"):
        realize(ct.tf([1e-12], np.poly(np.exp(np.array([0.1, -0.5, -1, -2]) * 1e-3)), 1e-3))


def test_a_reduction_that_drops_a_term_is_undone(monkeypatch):
    a = iqc.Parameter(1, 2, name="a")
    G, lag = iqc.ss(-a, 1, 1, 0), iqc.ss(-1, 1, 1e-9 * a, 0)
    monkeypatch.setattr(matrices, "row_basis", lambda X: (np.arange(1), np.eye(len(X), 1)))
    assert iqc.ss([[-a, 0], [0, -1 - 1e-6 * a**2]], [1, 1], [1, 1], 0).at(a=2).A[1, 1] == pytest.approx(
        -1.000004, rel=1e-12
    )
    assert (G + lag).at(a=2).C.tolist() == [[1, 2e-9]]


def test_a_fast_sampled_uncertain_polynomial_keeps_its_poles():
    a, dt = iqc.Parameter(1, 2, name="a"), 2.0**-13
    den = np.convolve(np.poly(1 - dt * np.array([1, 2, -0.25])), [1, a * dt - 1])
    poles = iqc.tf([dt**4], den, dt).at(a=1.5).poles()
    assert np.sort((poles.real - 1) / dt) == pytest.approx([-2, -1.5, -1, 0.25], rel=1e-8)


def test_an_uncertain_transfer_matrix_with_a_spare_unstable_mode_is_refused():
    a = iqc.Parameter(1, 2, name="a")
    with pytest.raises(ValueError, match="share an unstable"):
        iqc.tf([[[1], [a]]], [[[1, -1], np.convolve([1, -1], [1, a])]])
    with pytest.raises(ValueError, match="ambiguous"):
        iqc.tf([[[a], [3 * a]], [[0.1 * a], [0.3 * a]]], [1, 0])


G = iqc.ss([[-iqc.Parameter(1, 3, name="a"), 1], [0, -2]], np.eye(2), [[1, 2], [0, 1]], [[1, 0], [0.5, 2]])
M = np.array([[1.0, 2], [3, 5]])


@pytest.mark.parametrize(
    "operation",
    [
        lambda G: M / G,
        lambda G: G / ct.ss([], [], [], M),
        lambda G: G / G[0, 0],
        lambda G: G / 4,
        lambda G: G * (1 / M),
        lambda G: G**-2 + G**0,
        lambda G: G[0, 1] + M,
        lambda G: M - G,
        lambda G: G + G[1, 0] + 3,
        lambda G: G[0, 1] * M[:1],
        lambda G: M[:1] * G[0, 1],
        lambda G: M[0] * G,
        lambda G: -G["y[0]", "u[1]"],
        lambda G: G.feedback(M, 1).append(G),
    ],
)
def test_operators_mean_what_they_do_in_python_control(operation):
    np.testing.assert_allclose(operation(G).at(a=3)(0.7j), operation(G.at(a=3))(0.7j), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("divisor", [M, M.tolist(), M[0]])
def test_division_by_a_matrix_is_refused(divisor):
    with pytest.raises(TypeError, match=r"G \* \(1 / M\)"):
        G / divisor


def test_the_keywords_of_python_control():
    k = iqc.Parameter(1, 2, name="k")
    plant = iqc.ss(-k, [[1, 2]], [[1], [3]], 0, inputs=["u", "d"], outputs=["y", "z"])
    parts = [plant, ct.ss([], [], [], -1, inputs="y", outputs="u")]
    member = iqc.interconnect(parts, add_unused=True, states=["x"], dt=0).at(k=2)
    assert (member.input_labels, member.output_labels, member.dcgain()) == (["d"], ["z"], pytest.approx(2))
    assert iqc.interconnect(iqc.ss(k), dt=0.1).G.dt == 0.1
    for keywords in ({"dt": 0.1}, {"states": 2}, {"add_unused": "False"}, {"dt": "0"}, {"ignore_inputs": 3}):
        with pytest.raises((TypeError, ValueError)):
            iqc.interconnect(parts, inputs="d", outputs="z", **keywords)
    for remove in (True, False):
        written = ([[-k, 1], [0, 0]], [1, 0], [1, 1], 0)
        assert iqc.ss(*written, remove_useless_states=remove).nstates == 2 - remove
        assert iqc.ss(iqc.ss(*written).nominal(), remove_useless_states=remove).nstates == 2 - remove
    with pytest.raises(ValueError, match="mixed timebases"):
        iqc.ss(plant, dt=0.1)


def test_limits_come_before_the_arrays():
    k, big = iqc.Parameter(1, 2, name="k"), ct.ss(-np.eye(400), np.ones(400), np.ones(400), 0)
    for build in (
        lambda: iqc.ss(big * k) * np.eye(500),
        lambda: (big * k) ** 90,
        lambda: iqc.interconnect([big] * 500),
    ):
        with pytest.raises(ValueError, match="too many states"):
            build()


@pytest.mark.parametrize("other", [0, 2e-9])
def test_the_modes_of_a_jump_system_have_one_timebase(other):
    with pytest.raises(ValueError, match="mixed timebases"):
        iqc.JumpSystem([ct.ss(0.5, 0, 0, 0, 1e-9), ct.ss(0.5, 0, 0, 0, other)])
