"""The answer to every question."""

import html
import os
import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .conditions import Rows as Rows
from .conditions import conditions
from .kernel.check import Certificate
from .numerics.statespace import Array
from .numerics.wording import rounded
from .quantities import QUANTITIES, Quantity
from .review_conditions import review_conditions


class WorstCase(ABC):
    """A real member of the set that a result is about. `values` define it, and `str()` says what it is."""

    values: tuple[object, ...]

    @abstractmethod
    def __str__(self) -> str: ...


Subject = TypeVar("Subject", covariant=True)
Member = TypeVar("Member", bound=WorstCase, covariant=True)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Generic[Subject, Member]):
    """What was proven, what a real member reaches, and why not more. `bool(result)` is `result.certified`.

    Attributes
    ----------
    question : str
        What was asked, such as "stability", "gain", "margin", "rate" or "decay rate".
    loop : Feedback, JumpSystem or a method
        What it was asked of.
    certificate : Certificate or None
        The proof, which passed the toolbox's own check; `None` when nothing was proven.
    attained : float or None
        The worst value that a real member of the set was found to reach.
    witness : Witness or None
        That member.
    reason : str
        Why nothing was proven, or what limits the bound, and what to try.
    details : tuple of (str, str)
        Further labelled facts, such as the sign of the feedback and the multipliers' basis.
    rejected : bool
        Whether `certificate` came from a file and failed the check. It is then there only to be inspected.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> result = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(2, 8, name="a")])).gain()
    >>> result.certified, round(result.bound, 2), result.witness.named
    (True, 0.5, {'a': 2.0})
    """

    question: str
    loop: Subject
    certificate: Certificate | None = None
    attained: float | None = None
    witness: Member | None = None
    reason: str = ""
    details: Rows = ()
    rejected: bool = False

    @property
    def certified(self) -> bool:
        """Whether a proof passed the check."""
        return self.certificate is not None and not self.rejected

    @property
    def bound(self) -> float | None:
        """The proven value, on the safe side. `None` if nothing is proven, or the question has no number."""
        if self.certificate is None or self.rejected or not self._quantity.is_number:
            return None
        return None if (bound := self.certificate.claim.bound) is None else float(bound)

    @property
    def ellipsoid(self) -> Array | None:
        """For a region, the matrix E of the proven set x'Ex <= 1 in the plant's states; otherwise `None`."""
        return None if self.certificate is None or self.rejected else getattr(self.certificate.claim, "ellipsoid", None)

    @property
    def _quantity(self) -> Quantity:
        return QUANTITIES.get(self.question, QUANTITIES["gain"])

    def __bool__(self) -> bool:
        return self.certified

    def verify(self, exact: bool = False) -> bool:
        """Run the check again, without a solver.

        Parameters
        ----------
        exact : bool, optional
            Use python-flint's ball arithmetic at 192 bits throughout, in place of intervals of doubles.

        Returns
        -------
        bool
            Whether there is a certificate, and it passes.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> iqc.algorithms.gradient_descent(1, 10).rate().verify(exact=True)
        True
        """
        return self.certificate is not None and self.certificate.verify(exact)

    def lyapunov(self) -> Any:
        """The proof's Lyapunov function for an optimization method, in the method's own variables.

        Returns
        -------
        algorithms.Lyapunov
            It prints as a formula. For the loop of a named method it comes from a proof of its own, whose rate it
            states.

        Raises
        ------
        TypeError, ValueError
            Unless this is a certified `rate()`, `sublinear()` or `noise()` of a deterministic method.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> iqc.algorithms.gradient_descent(0, 1, step=1).sublinear().lyapunov().variables
        ('x[k-1]', "f'(y1[k-1])", "f'(y2[k-1])")
        """
        if (written_out := getattr(self.loop, "_lyapunov", None)) is None:
            raise TypeError("lyapunov() is for deterministic optimization methods; a loop's storage is certificate.P")
        if not self.certified:
            raise ValueError(f"nothing was proven, so there is no Lyapunov function. {self.reason}")
        return written_out(self.certificate)

    def sensitivity(self, factor: float = 0.5) -> dict[str, float]:
        """What each block costs: the share by which the answer improves if that block alone is shrunk.

        Where the witness stands for the set, the values come from a search for the worst member, which is quick but
        proves nothing. That is so if all blocks are linear and time-invariant, or if it is within 5% of the bound.
        Otherwise they come from proofs. `iqc.plots.costs` draws them.

        Parameters
        ----------
        factor : float, optional
            What remains of a block's size about its nominal, between 0 and 1.

        Returns
        -------
        dict
            By the blocks' names, the largest first. 0.3 means that a gain falls, or a margin rises, by 30%. For an
            overshoot it is the share of the peak, and for a discrete rate that of 1 / (1 - rho).

        Raises
        ------
        ValueError
            If the result has no bound, or is not about a loop with blocks.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> a, b = iqc.Parameter(1, 3, name="a"), iqc.Parameter(0.9, 1.1, name="b")
        >>> costs = iqc.interconnect(iqc.tf([b], [1, a])).gain().sensitivity()  # the gain is b / a
        >>> {name: round(cost, 2) for name, cost in costs.items()}
        {'a': 0.33, 'b': 0.05}
        """
        if (ranked := getattr(self.loop, "_sensitivity", None)) is None:
            raise ValueError(f"sensitivity() ranks the blocks of a Feedback, not of a {type(self.loop).__name__}")
        return dict(ranked(self, factor))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the loop, the claim and the certificate to one file, bit for bit, for `iqc.load` to recheck.

        Parameters
        ----------
        path : str or path
            Afterwards it holds either the whole new file or what it held before.

        Returns
        -------
        None

        Raises
        ------
        OSError
            If the file cannot be written.
        TypeError
            If a block of your own is not a frozen dataclass of plain data.

        Examples
        --------
        >>> import tempfile
        >>> import iqc_control as iqc
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     iqc.algorithms.gradient_descent(1, 10).rate().save(f"{folder}/rate.json")
        ...     iqc.load(f"{folder}/rate.json").certified
        True
        """
        from .io import save

        save(self, path)

    def _rows(self) -> list[tuple[str, str]]:
        verdict, lower = "certified" if self.certified else "not certified", self._quantity.lower
        if self.bound is not None:
            verdict = f"{'at least' if lower else 'at most'} {rounded(self.bound, not lower, 6)} ({verdict})"
        rows = [(self.question, verdict)]
        if self.attained is not None:
            rows.append(("attained", rounded(self.attained, lower, 6)))
        if self.witness is not None and str(self.witness) not in self.reason:
            rows.append(("worst case", str(self.witness)))
        rows += signal_rows(self.loop, self._quantity)
        rows += [("set" * (k == 0), line) for k, line in enumerate(_sets(self.loop))]
        details = dict(self.details)
        if self.certificate is not None:
            details |= dict(conditions(self.certificate.claim) + review_conditions(self.certificate.claim))
            if self.certified and (assumptions := self.certificate.assumptions):
                details["assumed"] = "; ".join(assumptions)
        return [*rows, *details.items(), *([("reason", self.reason)] if self.reason else [])]

    def __repr__(self) -> str:
        rows = self._rows()
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:{width}}  {text}" for label, text in rows)

    def _repr_html_(self) -> str:
        cells = (f"<tr><th>{html.escape(label)}</th><td>{html.escape(text)}</td></tr>" for label, text in self._rows())
        return f"<table>{''.join(cells)}</table>"


class Interrupted(KeyboardInterrupt):
    """What Ctrl-C raises during a question. Its `result` holds the best bound that had passed the check by then.

    Parameters
    ----------
    result : Result

    Examples
    --------
    >>> import iqc_control as iqc
    >>> try:
    ...     result = iqc.algorithms.nesterov(1, 10).rate()
    ... except iqc.Interrupted as interrupt:
    ...     result = interrupt.result
    """

    def __init__(self, result: Result):
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"the best answer so far is this exception's `result`:\n{self.result}"


def signal_rows(subject: Any, quantity: Quantity) -> Rows:
    """The line that names the signals which a quantity is about, if they have names."""
    if not (quantity.signals and getattr(subject, "labels", None)):
        return ()
    inputs, outputs = subject.labels
    d, e = (textwrap.shorten(", ".join(names), 100) for names in (inputs[subject.nw :], outputs[subject.nv :]))
    return (("signals", quantity.signals.format(d=d, e=e)),)


def _sets(subject: object) -> list[str]:
    """One line for each block of a loop, or else the subject's own description of its class of problems."""
    if (ports := getattr(subject, "ports", None)) is None:
        return [repr(block) for block in getattr(subject, "blocks", [subject])]
    lines = [str(p.block.one) + f", one operator in {len(p.entries)} places" * (len(p.entries) > 1) for p in ports]
    starts = [f"{name} = {tunable.start:g}" for name, tunable in getattr(subject, "tunables", {}).items()]
    return lines + [f"with the tunables at their starts: {', '.join(starts)}"] * bool(starts)
