"""What each block costs: how much better the bound gets when that block is known more closely."""

from copy import copy
from typing import NamedTuple

from ..loop import Feedback
from ..numerics.validation import number
from ..result import Result
from .common import RATES, is_upper, proven

METHODS = {name: name for name in ("gain", "h2", "peak", "margin")} | dict.fromkeys(RATES, "rate")
"""The method of `Feedback` that answers each question."""
QUESTIONS = tuple(METHODS)


class Costs(NamedTuple):
    """The bound as the loop is, and the bound with each block in turn shrunk by `factor`, by the block's label."""

    bound: float
    shrunk: dict[str, float]
    factor: float


def costs(result: Result, factor: float = 0.5) -> Costs:
    """Ask a result's question again, once for each block, with that block shrunk about its nominal.

    Every value is proven. The block whose value is best is the one most worth knowing better. All are found with the
    default settings, the loop as it is included, so that they compare. Blocks that `margin()` cannot grow are left out.

    Parameters
    ----------
    result : Result
        A certified result of `gain()`, `h2()`, `peak()`, `rate()` or `margin()`.
    factor : float, optional
        What remains of a block's size, between 0 and 1.

    Returns
    -------
    Costs
        `bound` for the loop as it is, and `shrunk` by the label of the block that was shrunk.

    Raises
    ------
    ValueError
        If the result proves nothing, or answers another question.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> a, b = iqc.Parameter(1, 3, name="a"), iqc.Parameter(0.9, 1.1, name="b")
    >>> found = costs(iqc.interconnect(iqc.tf([b], [1, a])).gain())  # the gain is b / a
    >>> round(found.bound, 2), round(found.shrunk["a"], 2), round(found.shrunk["b"], 2)
    (1.1, 0.73, 1.05)
    """
    loop, claim = proven(result, "costs", QUESTIONS)
    if not 0 < (factor := number(factor, "factor")) < 1:
        raise ValueError(f"factor must be a number between 0 and 1, not {factor!r}")
    best = min if is_upper(result.question) else max

    def asked(entries: tuple[int, ...], known: float) -> float:
        """What holds for a set holds for its parts, so the answer is no worse than one that is known."""
        delta = [block.grown(factor) if i in entries else copy(block) for i, block in enumerate(loop.delta)]
        other = Feedback(loop.plant, delta, loop.sign)
        if getattr(claim, "growing", ()):
            answer = other.margin(
                [delta[p.entries[0]] for p, grows in zip(loop.ports, claim.growing, strict=True) if grows]
            )
        else:
            answer = getattr(other, METHODS[result.question])()
        return known if answer.bound is None else best(known, answer.bound)

    ports, whole = shrinking(loop), asked((), claim.bound)
    return Costs(whole, {label: asked(loop.ports[k].entries, whole) for label, k in ports.items()}, factor)


def shrinking(loop: Feedback) -> dict[str, int]:
    """The ports that can shrink, each under a label of its own."""
    labels = [loop.label(k) for k in range(len(loop.ports))]
    return {
        label + f" #{port.entries[0] + 1}" * (labels.count(label) > 1): k
        for k, (label, port) in enumerate(zip(labels, loop.ports, strict=True))
        if port.block.grown(0.5) != port.block
    }
