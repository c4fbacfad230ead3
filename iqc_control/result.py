"""The answer to every question."""

import html
import os
from dataclasses import dataclass
from typing import Any

from .kernel.check import Certificate
from .numerics.wording import rounded

LOWER_BOUNDS = ("margin", "decay rate", "region")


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
        from .io import save

        save(self, path)

    def _rows(self) -> list[tuple[str, str]]:
        verdict, lower = "certified" if self.certified else "not certified", self.question in LOWER_BOUNDS
        if self.bound is not None:
            verdict = f"{'at least' if lower else 'at most'} {rounded(self.bound, not lower, 6)} ({verdict})"
        rows = [(self.question, verdict)]
        if self.attained is not None:
            rows.append(("attained", rounded(self.attained, lower, 6)))
        if self.witness is not None and str(self.witness) not in self.reason:
            rows.append(("worst case", str(self.witness)))
        details = dict(self.details) | dict(self.certificate.claim.conditions if self.certificate else ())
        return [*rows, *details.items(), *([("reason", self.reason)] if self.reason else [])]

    def __repr__(self) -> str:
        rows = self._rows()
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:{width}}  {text}" for label, text in rows)

    def _repr_html_(self) -> str:
        cells = (f"<tr><th>{html.escape(label)}</th><td>{html.escape(text)}</td></tr>" for label, text in self._rows())
        return f"<table>{''.join(cells)}</table>"
