"""Interval matrices hold the exact result at the ends of the floating-point range, with no flag to help them."""

import ctypes
import ctypes.util
import platform
from contextlib import contextmanager, nullcontext
from fractions import Fraction

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from iqc_control.kernel.interval import Ball, FineBall, FinerBall

fractions = np.frompyfunc(Fraction, 1, 1)
pytestmark = pytest.mark.parametrize("kind", [Ball, FineBall, FinerBall])


@pytest.fixture(autouse=True)
def no_flags():
    with np.errstate(all="ignore"), threadpool_limits(2):
        yield


@contextmanager
def flushing():
    """Subnormal results and operands count as zero. glibc's fenv_t ends with the register MXCSR."""
    if (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"):
        pytest.skip("the test knows this mode only for x86-64 with glibc")
    libm, state = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    libm.fegetenv(state)
    libm.fesetenv((ctypes.c_uint32 * 8)(*state[:7], state[7] | 0x8040))
    try:
        assert np.float64(1e-300) * 1e-10 == 0
        yield
    finally:
        libm.fesetenv(state)


def holds(ball, truth):
    centre = fractions(ball.mid) + (0 if ball.low is None else fractions(ball.low))
    return (abs(truth - centre) <= (0 if ball.rad is None else fractions(ball.rad))).all()


@pytest.mark.parametrize("mode", [nullcontext, flushing])
def test_every_operation_holds_the_exact_result(kind, mode):
    rng, decided = np.random.default_rng(0), 0
    for _ in range(30):
        sizes = rng.choice([-1070, -1020, -700, -520, -401, -399, -200, 0, 0, 150, 390], 2)
        A, B = (np.ldexp(rng.normal(size=(3, 3)), rng.choice(sizes, (3, 3))) for _ in range(2))
        powers = np.ldexp(1.0, rng.choice([-400, -1, 0, 5], 3))
        for formula in (
            lambda A, B: A @ B @ A.T,
            lambda A, B: (A * B - B) * A,
            lambda A, B: A + B - A * (1 - 2.0**-52 if hasattr(A, "mid") else 1 - Fraction(2) ** -52),
            lambda A, B: A * Fraction(1, 3**800) + B * Fraction(1, 3),
            lambda A, B, p=powers: (A.scaled(p) if hasattr(A, "mid") else A * fractions(p)) @ B,
        ):
            try:
                with mode():
                    ball = formula(kind.of(A), kind.of(B))
            except FloatingPointError:
                continue
            decided += 1
            assert holds(ball, formula(fractions(A), fractions(B)))
    assert decided > 100


@pytest.mark.parametrize("mode", [nullcontext, flushing])
@pytest.mark.parametrize("size", [1e-320, 1e-200, 1e-119, 1e100])
def test_a_solve_holds_the_exact_result(kind, mode, size):
    M, right = np.array([[2.0**40, 2.0**-600], [0, 3]]), np.array([[size], [size]])
    with mode():
        found = kind.of(M).solve(right)
    second = Fraction(size) / 3
    assert holds(found, np.array([[(Fraction(size) - second / 2**600) / 2**40], [second]]))


def test_a_product_in_blas_threads_does_not_vanish(kind):
    A = np.zeros((256, 256))
    A[-1, -1] = A[0, 0] = 1e-200
    product = kind.of(A) @ A
    assert np.array_equal(product.magnitude() != 0, A != 0) and np.array_equal(product.mid != 0, A != 0)


def test_constants_are_held_exactly(kind):
    for value in (np.array([[2**53 + 1, 0]]), np.array([[Fraction(1, 10**400), 1 + Fraction(1, 10**400)]])):
        assert holds(kind.of(value), fractions(value.astype(object)))
    for value in (np.inf, np.nan, 1e200, Fraction(10**400)):
        with pytest.raises(FloatingPointError):
            kind.of(np.array([[value]]))
    with pytest.raises(FloatingPointError):
        kind.of(np.eye(1)).scaled(np.array([2.0**-1000]))


@pytest.mark.parametrize("mode", [nullcontext, flushing])
@pytest.mark.parametrize("size", [5e-324, 1e-310, 1e-160, 1e-121, 1e-119])
def test_a_tiny_negative_direction_is_no_proof(kind, mode, size):
    matrices = np.diag([1, -size]), np.array([[1, 2], [2, 1]]) * size, np.array([[size, 1e100], [1e100, size]])
    negative = np.array([[-size]])
    with mode():
        assert not any(kind.of(M).positive_definite() for M in matrices)
        assert not kind.of(negative).nonnegative() and not (kind.of(negative) * size).nonnegative()
    assert not kind.of(np.eye(2) * size).indefinite()
