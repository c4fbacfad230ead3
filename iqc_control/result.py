"""The answer to every question."""

import decimal
import html
import math
import os
from dataclasses import dataclass
from typing import Any

from .certificate import Certificate

_LOWER_BOUNDS = ("margin", "decay rate", "region")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What was proven, what a real member reaches, and why not more. `bool(result)` is `result.certified`.

    Attributes
    ----------
    question : what was asked, such as "stability", "gain", "margin", "rate" or "decay rate".
    loop : what it was asked of.
    certificate : the proof, which passed the toolbox's own check; `None` when nothing was proven.
    attained : the worst value that a real member of the set was found to reach.
    witness : that member.
    reason : why nothing was proven, or what limits the bound, and what to try.
    details : further labelled facts, such as the sign of the feedback and the multipliers' basis.
    rejected : whether `certificate` came from a file and failed the check. It is then there only to be inspected.
    """

    question: str
    loop: Any
    certificate: Certificate | None = None
    attained: float | None = None
    witness: Any = None
    reason: str = ""
    details: tuple[tuple[str, str], ...] = ()
    rejected: bool = False

    @property
    def certified(self) -> bool:
        return self.certificate is not None and not self.rejected

    @property
    def bound(self) -> float | None:
        """The proven value, on the safe side."""
        return None if self.certificate is None or self.rejected else self.certificate.claim.bound

    @property
    def ellipsoid(self) -> Any:
        """For a region, the matrix E of the proven set x'Ex <= 1 in the plant's states; otherwise `None`."""
        return None if self.certificate is None or self.rejected else getattr(self.certificate.claim, "ellipsoid", None)

    def __bool__(self) -> bool:
        return self.certified

    def verify(self, exact: bool = False) -> bool:
        """Recheck the certificate; false if there is none."""
        return self.certificate is not None and self.certificate.verify(exact)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the loop, the claim and the certificate to one file, bit for bit, for `iqc.load` to recheck."""
        from .storage import save

        save(self, path)

    def _shown(self, value: float, up: bool) -> str:
        """A value rounded to the safe side, to six digits; for a rate near 1, to six digits of its distance from 1."""
        digits = 6 + (min(-math.ceil(math.log10(1 - value)), 9) if self.question == "rate" and 0 < value < 1 else 0)
        context = decimal.Context(digits, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)
        return f"{float(context.create_decimal(repr(float(value)))):.{digits}g}"

    def _rows(self) -> list[tuple[str, str]]:
        verdict = "certified" if self.certified else "not certified"
        if self.bound is not None:
            lower = self.question in _LOWER_BOUNDS
            verdict = f"{'at least' if lower else 'at most'} {self._shown(self.bound, up=not lower)} ({verdict})"
        rows = [(self.question, verdict)]
        if self.attained is not None:
            rows.append(("attained", self._shown(self.attained, up=self.question in _LOWER_BOUNDS)))
        if self.witness is not None:
            rows.append(("worst case", str(self.witness)))
        return [*rows, *self.details, *([("reason", self.reason)] if self.reason else [])]

    def __repr__(self) -> str:
        rows = self._rows()
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:{width}}  {text}" for label, text in rows)

    def _repr_html_(self) -> str:
        cells = (f"<tr><th>{html.escape(label)}</th><td>{html.escape(text)}</td></tr>" for label, text in self._rows())
        return f"<table>{''.join(cells)}</table>"
