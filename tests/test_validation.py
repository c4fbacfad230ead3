import math
from fractions import Fraction

import numpy as np
import pytest

from iqc_control.numerics.validation import at_rate, count, flag, matrix, number, one_of, positive, tolerance


@pytest.mark.parametrize("value", [3, 3.0, Fraction(3), np.float32(3), np.uint8(3), np.array([[3]]), np.array(3.0)])
def test_numbers_as_users_write_them(value):
    assert [(type(x), x) for x in (number(value, "x"), positive(value, "x"), count(value, "x"))] == [
        (float, 3.0),
        (float, 3.0),
        (int, 3),
    ]


@pytest.mark.parametrize("check", [number, positive, count])
@pytest.mark.parametrize("value", [True, np.True_, np.array([True]), "3", None, 3j, [3], np.ones(2)])
def test_what_is_not_a_number(check, value):
    with pytest.raises(TypeError, match="gain must be"):
        check(value, "gain")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: number(math.nan, "x", infinite=True), ValueError, "x must be a number or"),
        (lambda: number(math.inf, "x"), ValueError, "x must be finite"),
        (lambda: number(10**400, "x"), ValueError, "x is too large"),
        (lambda: number(-1, "x", least=0), ValueError, "x must be at least 0"),
        (lambda: positive(0, "x"), ValueError, "x must be positive"),
        (lambda: count(1.5, "x"), ValueError, "x must be a positive whole"),
        (lambda: count(math.inf, "x"), ValueError, "x must be a positive whole"),
        (lambda: count(-1, "x", least=0), ValueError, "at least 0"),
        (lambda: flag("False", "odd"), TypeError, "odd must be True or False"),
        (lambda: flag(1, "odd"), TypeError, "odd must be True or False"),
        (lambda: one_of("c", "x", ("a", "b")), ValueError, "x must be one of 'a', 'b'"),
        (lambda: one_of(1, "x", ("a", "b")), TypeError, "x must be one of 'a', 'b'"),
        (lambda: matrix(np.ones((2, 2, 2)), "x"), ValueError, "at most two dimensions"),
        (lambda: tolerance(1, 0.1), ValueError, "tol is relative"),
        (lambda: at_rate(0, rho=0.5), ValueError, "rho= is the rate in discrete time"),
        (lambda: at_rate(1, decay=0.5), ValueError, "rho= is the rate in discrete time"),
        (lambda: at_rate(1, rho=1.5), ValueError, r"rho must be in \(0, 1\]"),
        (lambda: at_rate(0, decay=-1), ValueError, "decay must be at least 0"),
    ],
)
def test_refusals_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_plain_forms():
    assert flag(np.True_, "x") is True and one_of(np.array(["a"]), "x", ("a",)) == "a"
    assert count(2**60 + 1, "x") == 2**60 + 1 and tolerance(None, 0.1) == 0.1
    assert (at_rate(1, 0.5).rho, at_rate(0, None, 2).decay, at_rate(True).weighted) == (0.5, 2, False)
