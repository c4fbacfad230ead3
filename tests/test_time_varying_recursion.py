"""The barrier of a periodic recursion against differences, and a long state against Floquet multipliers."""

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.numerics.recursions import RiccatiRecursion, StepForms


@pytest.mark.parametrize("closing", [False, True])
def test_the_derivatives_of_a_period_match_differences(closing):
    rng, steps, n, size = np.random.default_rng(0), 4, 3, 5

    def forms(weight):
        terms = 0.1 * rng.normal(size=(2, 3, size, size))
        terms[:, -1] = -weight * np.eye(size)
        return StepForms(np.tile(np.eye(size), (steps, 1, 1)), terms + terms.mT, np.array([0, 0, 1, 1]))

    motion = 0.4 * rng.normal(size=(steps, n, size))
    recursion = RiccatiRecursion(motion, forms(1), np.zeros((3, n, n)), True, forms(2) if closing else None, 0.5)
    x = np.r_[0.1 * rng.normal(size=8), 1]
    gradient, hessian = recursion.derivatives(recursion.solve(x))
    for k, step in enumerate(1e-5 * np.eye(len(x))):
        above, below = recursion.solve(x + step), recursion.solve(x - step)
        assert gradient[k] == pytest.approx((above.value - below.value) / 2e-5, abs=1e-7)
        change = recursion.derivatives(above)[0] - recursion.derivatives(below)[0]
        assert hessian[k] == pytest.approx(change / 2e-5, abs=1e-7)


def test_the_rate_of_a_periodic_plant_with_30_states():
    rng, n = np.random.default_rng(1), 30
    A = np.diag(np.r_[0.9, rng.uniform(-0.6, 0.6, n - 1)])
    B, C = np.eye(n, 1) + 0.05 * rng.normal(size=(n, 1)), np.eye(1, n) + 0.05 * rng.normal(size=(1, n))
    steps = [A + 0.01 * rng.normal(size=(n, n)) for _ in range(20)]
    plant = iqc.TimeVarying([ct.ss(step, B, C, 0, True) for step in steps], periodic=True)
    result = iqc.Feedback(plant, iqc.Parameter(-0.03, 0.03)).rate(tol=0.02)
    floquet = max(
        abs(np.linalg.eigvals(np.linalg.multi_dot([step + delta * B @ C for step in steps[::-1]]))).max()
        for delta in np.linspace(-0.03, 0.03, 7)
    ) ** (1 / 20)
    assert floquet <= result.bound < floquet + 0.02 * (1 - floquet)
