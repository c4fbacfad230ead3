"""Numbers as results and plots show them."""

import difflib
import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

NEAR_ONE, MOST_DIGITS = 0.9, 15  # from the first, leading nines are not counted; a float holds no more than the second
NOISE = 1e-7  # a relative part of a pole, or an angle, that is shown as 0: rounding moves a double pole by less


def rounded(value: float, up: bool, digits: int = 4) -> str:
    """A proven value as text, rounded to its safe side. One just below 1 keeps the digits of its distance from 1."""
    if NEAR_ONE < value < 1:
        digits = min(digits - math.ceil(math.log10(1 - value)), MOST_DIGITS)
    context = Context(digits, ROUND_CEILING if up else ROUND_FLOOR)
    return f"{float(context.create_decimal(repr(float(value)))):.{digits}g}"


def at_frequency(omega: float, dt: float | None) -> str:
    if omega == math.inf:
        return "at infinite frequency"
    return f"at frequency {0 if dt and omega * dt < NOISE else omega:.5g} rad/{'step' if dt is True else 'time unit'}"


def pole_at(pole: complex, discrete: bool) -> str:
    """A pole or a zero, or a complex pair of them, as in "s = -1 +/- 2j"."""
    real, imaginary = (0.0 if abs(part) < NOISE * abs(pole) else part + 0.0 for part in (pole.real, abs(pole.imag)))
    return f"{'z' if discrete else 's'} = {real:.6g}" + (f" +/- {imaginary:.6g}j" if imaginary else "")


def suggestion(name: str, known: list[str]) -> str:
    """A clause that offers the known name which is closest to a mistyped one."""
    others = [other for other in dict.fromkeys(known) if other != name]
    close = [other for other in others if other.lower() == name.lower()] or difflib.get_close_matches(name, others, 1)
    return f" (did you mean {close[0]!r}?)" if close else ""
