"""Named blocks in products, sums, matrices and loops, against the same arithmetic on their members."""

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

s = ct.tf("s")
D, T = iqc.Dynamics(1, name="D"), iqc.Delay(0.3, name="T")
G, H = 2 / (s + 1), (s + 3) / (s + 5)
POINTS = 1j * np.array([0.1, 1.3, 7.0])


def test_multiplicative_uncertainty_has_the_margin_of_the_small_gain_theorem():
    W = 0.3 * (s + 1) / (0.1 * s + 1)
    margin = iqc.interconnect(iqc.feedback(G * (1 + W * D), 1)).margin().bound
    assert 0.998 <= margin * ct.linfnorm(W * ct.feedback(G, 1))[0] <= 1


def test_the_distillation_column_with_input_uncertainty():
    """Skogestad and Postlethwaite, Multivariable Feedback Control, 2005. The loop is 0.7 / s in each channel."""
    gains, W = np.array([[87.8, -86.4], [108.2, -109.6]]), (s + 0.2) / (0.5 * s + 1)
    column, K = ct.ss(1 / (75 * s + 1)) * gains, ct.ss(0.7 * (75 * s + 1) / s) * np.linalg.inv(gains)
    errors = ct.append(iqc.Dynamics(1, name="reflux"), iqc.Dynamics(1, name="boilup"))
    margin = iqc.interconnect(iqc.feedback(np.eye(2), column * (np.eye(2) + W * errors) * K)).margin().bound
    assert 0.998 <= margin * ct.linfnorm(W * 0.7 / (s + 0.7))[0] <= 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_delay_margin_beside_a_block_of_the_loop(sign):
    """1 / s in negative feedback has the delay margin π / 2."""
    loop = iqc.Feedback(-sign / s * T, iqc.Parameter(1, 1), sign)
    assert 0.99 * np.pi / 2 <= 0.3 * loop.margin().bound <= np.pi / 2


@pytest.mark.parametrize(
    "formula",
    [
        lambda D, T, k, lib: G * (1 + H * D) * T * k,
        lambda D, T, k, lib: (k * D - T) * G + 2 - D / 3,
        lambda D, T, k, lib: lib.feedback(G * T, H * (1 + 0.1 * D) ** 2),
        lambda D, T, k, lib: -T / (2 + D) + k * lib.feedback(D, G),
    ],
)
def test_members_are_the_same_arithmetic_on_members(formula):
    system = formula(D, T, iqc.Parameter(1, 3, name="k"), iqc)
    member, pade = (1 - s) / (s + 2), ct.tf(*ct.pade(0.2, 8))
    values = {name: value for name, value in {"D": member, "T": 0.2, "k": 2.5}.items() if name in system.repetitions}
    expected = formula(ct.ss(member), ct.ss(pade), 2.5, ct)(POINTS)
    np.testing.assert_allclose(system.at(**values)(POINTS), expected, rtol=1e-7)
    loop = iqc.interconnect(system)
    np.testing.assert_allclose(loop.at(**values)(POINTS), expected, rtol=1e-7)
    nominal = formula(ct.ss([], [], [], 0), ct.ss([], [], [], 1), 2, ct)(POINTS)
    np.testing.assert_allclose(system.nominal()(POINTS), nominal, rtol=1e-9)


@pytest.mark.parametrize("shape", [(2, 2), (1, 3), (3, 2)])
def test_matrix_blocks(shape):
    rng = np.random.default_rng(1)
    block, value = iqc.NormBounded(9, shape=shape, name="N"), rng.normal(size=shape)
    left, right, k = rng.normal(size=(2, shape[0])), rng.normal(size=(shape[1], 2)), iqc.Parameter(1, 2, name="k")
    system = k * (np.eye(2) + left * block * right) * G * (left * block * right)
    assert system.repetitions == {"N": 2, "k": 2}
    M = left @ value @ right
    for member in (system.at(N=value, k=2), iqc.interconnect(system).at(N=value, k=2)):
        np.testing.assert_allclose(member(1j), 2 * (np.eye(2) + M) @ M * G(1j))


def test_matrices_of_blocks_and_blocks_in_state_equations():
    matrix = iqc.ss([[1 + H * D, 0], [T, G]]).at(D=0.5, T=0.1)(1j)
    np.testing.assert_allclose(matrix, [[1 + 0.5 * H(1j), 0], [np.exp(-0.1j), G(1j)]], atol=1e-12)
    assert 0.99 * np.pi / 4 <= 0.3 * iqc.interconnect(iqc.ss(-2 * T, 1, 1, 0)).margin().bound <= np.pi / 4


def test_uses_are_merged_only_for_a_linear_scalar_block():
    varying, phi = iqc.Delay(0.3, rate=0.5, name="x"), iqc.Sector(0, 1, name="x")
    for block, uses in ((D, 1), (varying, 1), (phi, 2), (iqc.NormBounded(1, name="x"), 2)):
        assert list((G * block + H * block * 2).repetitions.values()) == [uses]
        assert list((block * G + H * block).repetitions.values()) == [2]


def test_a_nonlinear_block_stays_where_it_is_written():
    z, sat = ct.tf([1, 0], [1], 1), iqc.Saturation(1, name="sat")
    u = np.array([0.2, 0.9, -3, 0.4, 0.0])
    late = np.r_[0, u[:-1]]
    for system, expected in (
        (sat * (3 / z), np.clip(3 * late, -1, 1)),
        (3 / z * sat, 3 * np.clip(late, -1, 1)),
        (sat * (1 + 1 / z) - sat * 2, np.clip(u + late, -1, 1) - np.clip(2 * u, -1, 1)),
    ):
        np.testing.assert_allclose(iqc.interconnect(system).simulate((), np.arange(5), u).outputs, expected, atol=1e-12)


def test_two_uses_are_one_operator():
    """|1 - D² / 4| is at most 5/4, while independent uses would reach 9/4."""
    assert 2 * 1.25 <= iqc.interconnect(G * (1 + D / 2) * (1 - D / 2)).gain().bound <= 2 * 1.3


def test_a_sample_and_hold_in_a_product_is_that_of_the_loop():
    plant, hold = ct.ss([[0, 1], [0, -0.1]], [[0], [0.1]], [[3.75, 11.5]], 0), iqc.SampleHold(1, name="hold")
    written = iqc.interconnect(iqc.feedback(plant, hold)).margin().bound
    assert written == pytest.approx(iqc.Feedback(plant, hold, -1).margin().bound, rel=5e-3) and written < 1.7295


def test_a_proof_with_blocks_in_arithmetic_is_saved(tmp_path):
    result = iqc.interconnect(iqc.feedback(G * (1 + 0.2 * D), 1)).gain()
    assert set(result.witness.named) == {"D"} and result.bound == pytest.approx(2.4 / 3.4, rel=2e-3)
    result.save(tmp_path / "proof.json")
    assert iqc.load(tmp_path / "proof.json").verify(exact=True)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: G * iqc.Dynamics(1), "needs a name"),
        (lambda: D + iqc.Dynamics(2, name="D"), "two different blocks are named 'D'"),
        (lambda: D * iqc.Parameter(0, 1, name="D"), "two different blocks are named 'D'"),
        (lambda: 1 / T, "no proper inverse"),
        (lambda: np.eye(2) + iqc.Sector(0, 1, name="f"), "cannot be added to a matrix"),
        (lambda: 1 + H * ct.append(D, T), r"np.eye\(2\) for the identity"),
        (lambda: (G * D).at(D=2), "outside the set"),
        (lambda: (G * T).at(T=0.4), "outside the set"),
        (lambda: (G * D).at(D=np.eye(2)), "must have the shape"),
        (lambda: (G * iqc.Saturation(1, name="f")).nominal(), r"interconnect\(system\).at"),
        (lambda: iqc.ss(G * D, 1, 1, 0), "states of its own"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
