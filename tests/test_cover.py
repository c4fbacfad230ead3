"""`iqc.cover`, against dense frequency sweeps."""

import control as ct
import numpy as np
import pytest

import iqc_control as iqc

s = ct.tf("s")
LAGS = [k / (lag * s + 1) for k in (0.85, 1, 1.15) for lag in (0.005, 0.03, 0.08)]


def excess(fit, family, nominal, omega):
    """The weight over the largest error at each frequency."""
    points = np.exp(1j * omega * nominal.dt) if nominal.dt else 1j * omega
    G, *members = (np.moveaxis(H(points, squeeze=False), -1, 0) for H in (nominal, *family))
    left, right = (np.linalg.inv(G) if fit.kind == side else None for side in ("input", "output"))
    errors = [left @ (H - G) if left is not None else (H - G) @ right if right is not None else H - G for H in members]
    roots = np.r_[fit.weight.poles(), fit.weight.zeros()]
    assert (abs(roots) < 1).all() if nominal.dt else (roots.real < 0).all()
    return abs(fit.weight(points)) / np.linalg.norm(errors, 2, axis=(2, 3)).max(axis=0)


@pytest.mark.parametrize(
    "nominal", [2 / (s + 2), 3 / (s - 2.1), 1 / s**2, (1 - 0.3 * s) / (s + 1) ** 3 / s, 1 / (s**2 + 4)]
)
def test_systems_are_covered_closely_at_all_frequencies(nominal):
    family = [nominal * lag for lag in LAGS]
    fit = iqc.cover(family, nominal, order=3)
    ratio = excess(fit, family, nominal, np.geomspace(1e-5, 1e7, 5001))
    assert ratio.min() >= 1 and ratio.max() < 1.1
    assert not fit.measured and "all frequencies" in str(fit)


@pytest.mark.parametrize("method", ["zoh", "tustin"])
def test_a_sampled_drive_with_a_neglected_resonance(method):
    rigid = 1 / (0.4 * s + 1) / (0.05 * s + 1)
    modes = [(s**2 + 0.1 * w * s + 0.8 * w**2) / (s**2 + 0.04 * w * s + w**2) for w in (58, 60, 63)]
    nominal, *family = (ct.c2d(ct.ss(rigid * mode), 0.01, method) for mode in [1, *modes])
    ratio = excess(iqc.cover(family, nominal, 4), family, nominal, np.geomspace(1e-2, 313, 5001))
    assert ratio.min() >= 1 and np.median(ratio) < 1.15


def test_a_peak_between_grid_points_is_covered():
    family = [(s**2 + 2e-3 * s + 49) / (s**2 + 2e-6 * s + 49) / (s + 1)]
    omega = 7 + np.linspace(-1e-4, 1e-4, 2001)
    assert 1 <= excess(iqc.cover(family, 1 / (s + 1), 0), family, 1 / (s + 1), omega).min() < 1.001


@pytest.mark.parametrize("kind", ["input", "output", "additive"])
def test_a_distillation_column_with_actuator_errors(kind):
    """The column of Skogestad, Morari and Doyle, "Robust control of ill-conditioned plants", 1988."""
    nominal = ct.ss(-np.eye(2) / 75, np.eye(2) / 75, [[87.8, -86.4], [108.2, -109.6]], 0)
    valves = [ct.ss(k * ct.tf(*ct.pade(delay, 2))) for k, delay in ((0.8, 1), (1.2, 0.5))]
    family = [nominal * ct.append(a, b) for a in valves for b in valves]
    ratio = excess(iqc.cover(family, nominal, 3, kind=kind), family, nominal, np.geomspace(1e-5, 1e4, 3001))
    assert ratio.min() >= 1 and np.median(ratio) < 1.15


@pytest.mark.parametrize("dt", [0, 0.01])
def test_data_with_their_own_frequencies(dt):
    nominal, *family = (ct.c2d(G, dt) if dt else G for G in [2 / (s + 2), *(2 / (s + 2) * lag for lag in LAGS)])
    grids = [np.r_[0, np.geomspace(0.05, 100 * np.pi, 60 + k)] for k in range(len(family))]
    fit = iqc.cover([ct.frd(G, omega) for G, omega in zip(family, grids, strict=True)], nominal, 3)
    with np.errstate(divide="ignore"):
        assert all(excess(fit, [G], nominal, omega).min() >= 1 for G, omega in zip(family, grids, strict=True))
    assert excess(fit, family, nominal, grids[0]).max() < 1.1
    assert fit.measured and "measured frequencies only" in str(fit)


@pytest.mark.parametrize("seed", range(6))
def test_random_families(seed):
    rng, dt = np.random.default_rng(seed), 0.1 * (seed % 2)

    def draw():
        A = rng.normal(size=(4, 4))
        A -= (np.linalg.eigvals(A).real.max() + 10 ** rng.uniform(-2, 0)) * np.eye(4)
        G = ct.ss(A, rng.normal(size=(4, 3)), rng.normal(size=(2, 4)), 0)
        return ct.c2d(G, dt) if dt else G

    nominal, family = draw(), [draw(), draw()]
    fit = iqc.cover(family, nominal, seed % 4, kind="additive")
    assert 1 <= excess(fit, family, nominal, np.geomspace(1e-4, np.pi / dt if dt else 1e4, 8001)).min() < 1.01


@pytest.mark.parametrize(
    ("family", "nominal", "cause"),
    [
        ([1 / (s - 1.0001)], 1 / (s - 1), "unstable or boundary poles"),
        ([1 / (s + 1)], 1 / (s - 1), "unstable or boundary poles"),
        ([1 / s], 1 / (s + 0.01), "unstable or boundary poles"),
        ([(2 - s) / (s + 1) ** 2], (1 - s) / (s + 1) ** 2, "zero at s = 1"),
        ([1 / (s + 1)], 1 / (s + 1) ** 2, "rolls off more slowly"),
        ([ct.tf(1, [1, 0], 1)], ct.tf(1, [1, 0, 0], 1), "rolls off more slowly"),
        ([ct.tf(1, [1, 0], 1)], 1 / (s + 1), "mixed timebases"),
        ([], 1 / (s + 1), "empty"),
        ([1 / (s + 1)], 1 / (s + 1), "nothing to cover"),
        ([ct.ss(-1, [[1, 1]], 1, 0)], 1 / (s + 1), "sizes do not match"),
        ([ct.ss(-2, [[1, 1]], 1, 0)], ct.ss(-1, [[1, 1]], 1, 0), "square"),
        ([ct.frd([1, np.nan], [1, 2])], 1 / (s + 1), "NaN"),
        ([ct.frd([1, 1], [0, 2])], 1 / s, "has a pole"),
    ],
)
def test_what_cannot_be_covered_is_refused_with_the_cause(family, nominal, cause):
    with pytest.raises(ValueError, match=cause):
        iqc.cover(family, nominal, 1)


@pytest.mark.parametrize("dt", [0, 0.02])
def test_the_model_bounds_every_member_of_a_loop(dt):
    nominal, K, *family = (
        ct.c2d(G, dt) if dt else G for G in [2 / (s + 2), 2 + 5 / s, *(2 / (s + 2) * lag for lag in LAGS)]
    )
    result = iqc.interconnect(iqc.feedback(1, iqc.cover(family, nominal, 2).system * K)).gain()
    worst = max(ct.linfnorm(ct.feedback(1, G * K))[0] for G in family)
    assert worst <= result.bound <= 1.3 * worst and list(result.witness.named) == ["Delta"]
