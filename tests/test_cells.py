"""The cover by cells, against brute force. A cover of a false claim must fail its check, however it was made."""

import itertools
import math
from dataclasses import replace

import control as ct
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from matplotlib.figure import Figure

import iqc_control as iqc
from iqc_control.kernel.cells import Cell, Forms
from iqc_control.kernel.check import certify
from iqc_control.kernel.discs import Discs
from iqc_control.kernel.exact_discs import ExactDiscs
from iqc_control.kernel.lemmas import pointwise
from iqc_control.kernel.lemmas.pointwise import Band, Delays, Hull, NormBall, Segment
from iqc_control.kernel.theorems.cover import CoverClaim
from iqc_control.kernel.timebase import Time
from iqc_control.search.cell_engine import frequencies


def plant(states, size, dt, seed):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(states, states))
    if states:
        poles = np.linalg.eigvals(A)
        A = 0.5 * A / abs(poles).max() if dt else A - (poles.real.max() + 0.5) * np.eye(states)
    B, C, D = (0.5 * rng.normal(size=shape) for shape in ((states, size), (size, states), (size, size)))
    return ct.ss(A, B, C, D * (0.3 if seed % 2 or not states else 0), dt)


def closed(G, delta):
    k = len(delta)
    F = delta @ np.linalg.inv(np.eye(k) - G.D[:k, :k] @ delta)
    into, out = np.vstack([G.B[:, :k], G.D[k:, :k]]), np.hstack([G.C[:k], G.D[:k, k:]])
    S, n = np.block([[G.A, G.B[:, k:]], [G.C[k:], G.D[k:, k:]]]) + into @ F @ out, G.nstates
    return ct.ss(S[:n, :n], S[:n, n:], S[n:, :n], S[n:, n:], G.dt)


def slowest(system):
    poles = system.poles()
    return abs(poles).max() if system.dt else -poles.real.max()


def is_stable(system):
    return slowest(system) < 1 if system.dt else slowest(system) > 0


def box(factor=1.0, points=9):
    return [factor * np.diag([a, a, b]) for a, b in itertools.product(np.linspace(-0.4, 0.4, points), repeat=2)]


def two_parameters(dt, seed, states=4):
    G = plant(states, 4, dt, seed)
    return G, iqc.Feedback(G, [iqc.Parameter(-0.4, 0.4, size=2), iqc.Parameter(-0.4, 0.4)])


def oscillator():
    """Its damping is a polynomial on which scalings for the whole box leave a gap. It is least, 0.6, on some edges."""
    a, b, c = (iqc.Parameter(-1, 1, name=name) for name in "abc")
    return iqc.interconnect(iqc.tf([1], [1, a * b + b * c + a * c + 1.6 + 0.3 * (a + 1), 1]))


@pytest.fixture(scope="module")
def proof():
    result = oscillator().gain(engine="cells")
    assert 1 <= result.bound * 0.6 * math.sqrt(1 - 0.3**2) < 1.002
    return result


@pytest.mark.parametrize(("dt", "seed"), [*itertools.product([0, 0.1], range(4))])
def test_answers_meet_a_grid_of_members(dt, seed, uncapped):
    G, loop = two_parameters(dt, seed)
    members = [closed(G, delta) for delta in box()]
    assert all(map(is_stable, members))
    assert isinstance(loop.analyze(engine="cells").certificate.claim, CoverClaim)
    worst = max(ct.linfnorm(member)[0] for member in members)
    assert worst <= loop.gain(engine="cells").bound < 1.01 * worst
    rate, speeds = loop.rate(engine="cells").bound, [*map(slowest, members)]
    assert max(speeds) <= rate < 1.01 * max(speeds) if dt else 0.99 * min(speeds) < rate <= min(speeds)
    margin = loop.margin(engine="cells").bound
    assert all(is_stable(closed(G, delta)) for delta in box(margin, 15))
    assert not all(is_stable(closed(G, delta)) for f in (1.01, 1.03) for delta in box(f * margin, 25))


@pytest.mark.parametrize("dt", [0, 1])
def test_a_constant_polytope(dt, uncapped):
    G, vertices = plant(3, 3, dt, 5), 0.4 * np.random.default_rng(1).normal(size=(3, 2, 2))
    shares = [(a, b, 8 - a - b) for a in range(9) for b in range(9 - a)]
    worst = max(ct.linfnorm(closed(G, np.tensordot(share, vertices, 1) / 8))[0] for share in shares)
    assert worst <= iqc.Feedback(G, iqc.Polytope(list(vertices), rate=0)).gain(engine="cells").bound < 1.01 * worst


@pytest.mark.parametrize("dt", [0, 1])
def test_unmodelled_dynamics_meet_the_closed_form(dt, uncapped):
    G = plant(4, 2, dt, 3)
    M = abs(G(np.exp(1j * np.linspace(0, np.pi, 4000)) if dt else 1j * np.r_[0, np.geomspace(1e-3, 1e5, 4000)]))
    margin = iqc.Feedback(G, iqc.Dynamics(0.1)).margin(engine="cells").bound
    assert 0.998 < margin * 0.1 * M[0, 0].max() <= 1


def test_the_delay_margin_and_the_rate_of_an_integrator(uncapped):
    """dx/dt = -x(t - tau) loses stability at pi / 2, and its slowest root is W(-tau) / tau."""
    loop = iqc.Feedback(ct.ss(0, -1, 1, 0), iqc.Delay(1.2))
    assert 0.998 * math.pi / 2 < 1.2 * loop.margin(engine="cells").bound <= math.pi / 2
    decay = -scipy.special.lambertw(-1.2).real / 1.2
    assert 0.998 * decay < loop.rate(engine="cells").bound <= decay


def test_whole_steps_of_delay(uncapped):
    loop, z = iqc.Feedback(ct.ss(1, [[-0.42, 1]], [[1], [1]], 0, 1), iqc.Delay(3)), ct.tf("z")
    members = [z**k / (z**k * (z - 1) + 0.42) for k in range(4)]
    worst = max(ct.linfnorm(member)[0] for member in members)
    assert worst <= loop.gain(engine="cells").bound < 1.002 * worst
    rho = max(map(slowest, members))
    assert rho <= loop.rate().bound < rho + 1e-4


@pytest.mark.parametrize("dt", [0, 1])
def test_a_jordan_block_and_a_loop_without_states(dt, uncapped):
    static, loop = two_parameters(dt, 2, states=0)
    worst = max(abs(closed(static, delta).D[0, 0]) for delta in box())
    assert worst <= loop.gain(engine="cells").bound < 1.01 * worst
    G = plant(3, 4, dt, 2)
    G = ct.ss((0.3 if dt else -1) * np.eye(3) + 0.5 * np.eye(3, k=1), G.B, G.C, G.D, dt)
    worst = max(ct.linfnorm(closed(G, delta))[0] for delta in box())
    assert worst <= iqc.Feedback(G, loop.delta).gain(engine="cells").bound < 1.01 * worst


def test_an_unstable_island_inside_the_box_is_found():
    """The damping is negative only within 0.02 of (0.37, -0.61), far from every vertex and edge."""
    a, b = iqc.Parameter(-1, 1, name="a"), iqc.Parameter(-1, 1, name="b")
    result = iqc.interconnect(iqc.tf([1], [1, (a - 0.37) ** 2 + (b + 0.61) ** 2 - 0.02**2, 1])).analyze()
    assert not result.certified
    assert math.hypot(result.witness.named["a"] - 0.37, result.witness.named["b"] + 0.61) <= 0.02 * (1 + 1e-6)


def test_a_cover_is_saved_and_rechecked(proof, tmp_path):
    proof.save(tmp_path / "proof.json")
    again = iqc.load(tmp_path / "proof.json")
    assert again.bound == proof.bound and again.verify()
    assert two_parameters(0.1, 1, states=2)[1].gain(engine="cells").verify(exact=True)


def passes(certificate, values=None, **changes):
    values = certificate.values if values is None else values
    return certify(replace(certificate.claim, **changes), values, [certificate.P]) is not None


def test_a_tampered_cover_fails(proof):
    certificate, claim = proof.certificate, proof.certificate.claim
    assert passes(certificate) and (claim.cuts[:, 1] >= 0).any()
    assert not passes(certificate, level=0.999 * proof.attained)
    assert not passes(certificate, time=Time(0, decay=0.31))  # a member decays at 0.3
    assert not passes(certificate, -certificate.values) and not passes(certificate, 0 * certificate.values)
    assert not passes(certificate, cuts=claim.cuts[:-1])
    assert not passes(certificate, modes=0 * claim.modes)
    for row, column, wrong in itertools.product([0, -1], range(3), [math.nan, math.inf, -2.0, 1e9]):
        cuts = claim.cuts.copy()
        cuts[row, column] = wrong
        assert not passes(certificate, cuts=cuts, level=0.999 * proof.attained)


def test_a_resonance_between_all_samples_fails_the_check():
    """The scalings of a plant without a faint, sharp mode hold for one with it at nearly every frequency."""

    def loop(size):
        A = scipy.linalg.block_diag(-1, [[-1e-7, 3.1234], [-3.1234, -1e-7]])
        return iqc.Feedback(ct.ss(A, [[1], [0], [1]], [[1, size, 0]], 0), iqc.Dynamics(0.9))

    certificate = loop(1e-9).analyze(engine="cells").certificate
    assert passes(certificate, loop=loop(2e-9))
    assert not passes(certificate, loop=loop(1e-6))  # its peak is 5


def test_an_unstable_nominal_with_the_same_magnitude_fails_the_check():
    stable, unstable = (iqc.Feedback(ct.ss(pole, 1, 1, 0), iqc.Dynamics(0.5)) for pole in (-1, 1))
    assert not passes(stable.analyze(engine="cells").certificate, loop=unstable)


def test_cells_refuse_blocks_that_vary():
    with pytest.raises(ValueError, match="time-invariant"):
        iqc.Feedback(plant(2, 1, 0, 0), iqc.Sector(0, 0.1)).analyze(engine="cells")
    G = plant(2, 1, 0, 0)
    certificate = iqc.Feedback(G, iqc.Parameter(0, 0.1)).analyze(engine="cells").certificate
    assert not passes(certificate, loop=iqc.Feedback(G, iqc.Parameter(0, 0.1, rate=1)))


def test_the_shown_multipliers_hold_for_their_members_and_the_plots_are_drawn(proof):
    for block, Pi in zip(proof.loop.delta, proof.certificate.multipliers, strict=True):
        for omega in np.geomspace(0.01, 100, 40):
            part, value = Pi.part(omega), Pi(1j * omega)
            assert part.lo <= 0 <= part.hi
            for offset in np.linspace(part.lo, part.hi, 5):
                graph = np.vstack([np.eye(Pi.nv), block.centre + offset * np.eye(Pi.nv)])
                assert np.linalg.eigvalsh(graph.T @ value @ graph)[0] > -1e-9 * abs(value).max()
    with pytest.raises(ValueError, match="only on the boundary"):
        Pi(1 + 1j)
    slack = iqc.plots.tightness(proof, ax=Figure().add_subplot()).lines[0, 0][0]
    least = slack.get_ydata()
    assert 0 < least.min() < 1e-2 and least.max() <= 1


def least_form(part, band, members, sizes, rng):
    """The least value of the scalings' form on some members, for random admissible weights."""
    form, least = Forms(Cell(band, (part,)), [sizes]), math.inf
    layout = form.layout
    for t in np.linspace(0, 1, 9):
        nu = frequencies(band.ends(), np.array([t]))
        L = (1 - t) * form.rows[0] + t * form.rows[1]
        for values in rng.normal(size=(60, layout.count)):
            W = layout.weight(values).mid
            if np.linalg.eigvalsh(layout.tests.T @ W @ layout.tests)[0] > 0:
                for member in members(band.time.point(nu)[0]):
                    Z = L @ np.vstack([np.eye(sizes[0]), member])
                    least = min(least, np.linalg.eigvalsh(Z.conj().T @ W @ Z)[0])
    return least


TIMES = [Time(0), Time(0, decay=0.2), Time(1), Time(1, rho=0.9)]


def delayed(time, lengths):
    return lambda z: [np.array([[(z**-tau if time.discrete else np.exp(-z * tau)) - 1]]) for tau in lengths]


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("edges", [(0, 0.2), (0.1, 0.25), (0.5, 0.51), (0.2, 3), (1, math.inf)])
def test_the_arcs_hold_for_their_delays(time, edges):
    if edges[1] == math.inf and not time.discrete:
        edges = (1, 50)
    lengths = [1, 2, 3] if time.discrete else np.linspace(1, 3, 7)
    rng = np.random.default_rng(0)
    assert -1e-12 < least_form(Delays(1, 3, 1), Band(time, *edges), delayed(time, lengths), (1, 1), rng) < math.inf


def test_false_variants_of_the_scalings_are_caught(monkeypatch):
    rng, band = np.random.default_rng(0), Band(Time(0), 0.1, 0.7)
    segment, ball = Segment(-1, 2, 2), NormBall(2.0, 2, 2, copies=2)
    for part, member, holds in [
        (segment, 2 * np.eye(2), True),
        (segment, 2.01 * np.eye(2), False),
        (segment, np.diag([0, 1]), False),
        (segment, 0.5j * np.eye(2), False),
        (ball, 2j * np.eye(2), True),
        (ball, 2.01j * np.eye(2), False),
        (ball, np.diag([2, -2]), False),
    ]:
        assert (least_form(part, band, lambda z, member=member: [member], (2, 2), rng) > -1e-12) == holds
    assert least_form(Delays(1, 3, 1), band, delayed(band.time, [3.3]), (1, 1), rng) < -1e-3
    monkeypatch.setattr(pointwise, "_bend", lambda angle: 0 * angle)
    assert least_form(Delays(1, 3, 1), band, delayed(band.time, [1, 3]), (1, 1), rng) < -1e-3


def test_the_halves_of_a_hull_hold_all_of_it():
    rng = np.random.default_rng(0)
    halves = Hull(rng.normal(size=(4, 2, 2)), np.zeros((2, 2)), 1.0, np.eye(4)).cut(1 * 4 + 3)
    for point in rng.dirichlet(np.ones(4), 200):
        assert any((np.linalg.solve(half.shares.T, point) >= -1e-12).all() for half in halves)


@pytest.mark.parametrize("scale", [1e-170, 1e-50, 1.0, 1e120])
def test_discs_hold_the_exact_result(scale):
    rng = np.random.default_rng(0)
    a, b, c = scale * rng.normal(size=(3, 5, 5, 2)) @ [1, 1j]

    def formula(kind):
        return (kind.of(a) @ b - kind.of(a) * c).H @ (kind.of(b.real / scale) @ (c / scale)) + a * scale

    discs = formula(Discs)
    assert ((formula(ExactDiscs) - discs.mid).magnitude() <= discs.rad + 1e-120).all()
    assert (discs.rad <= 1e-12 * abs(discs.mid).max() + 1e-100).all()
