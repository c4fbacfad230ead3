"""Rates per pass over the data."""

from ..kernel.check import Certificate
from ..numerics.validation import number
from ..numerics.wording import rounded
from ..result import Rows

DIGITS = 6  # of c, as of a result's bound


class Passes:
    """A method of which n iterations make one pass."""

    @property
    def _terms(self) -> int:
        raise NotImplementedError

    def c(self, rho: float) -> float:
        """Convert a rate per gradient to the c of rho² = 1 - c/n.

        One pass over the data shrinks the mean-square error by about exp(-c).

        Parameters
        ----------
        rho : float
            A rate, such as `rate().bound`.

        Returns
        -------
        float

        Examples
        --------
        >>> from iqc_control.algorithms import sag
        >>> round(sag(100, m=1, L=10, step=1 / 160).c(0.999), 4)
        0.1999
        """
        rho = number(rho, "rho", least=0)
        return self._terms * (1 - rho) * (1 + rho)

    def _per_pass(self, certificate: Certificate | None) -> Rows:
        if certificate is None or not certificate.claim.time.weighted:
            return ()
        return (("c", f"{rounded(self.c(certificate.rho), False, DIGITS)}, in rho^2 = 1 - c/n"),)
