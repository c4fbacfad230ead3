"""The filters from which dynamic multipliers are built."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..kernel.filters import orthogonal
from ..kernel.timebase import Time
from ..numerics.limits import within
from ..numerics.statespace import Array
from ..numerics.validation import count, flag, positive


@dataclass(frozen=True, init=False)
class Basis:
    """The dynamics that multipliers may have. `Basis()` allows constant ones only.

    Every question chooses a basis by itself. Pass one as `basis=` to fix it, for example to repeat a published result.

    Parameters
    ----------
    poles : complex or list of complex, optional
        Stable poles, in s or z. A complex pole brings its conjugate. Zames-Falb multipliers use the real ones (in
        discrete time, those in [0, 1)) as first-order kernels.
    lags : int, optional
        How many taps a side a Zames-Falb multiplier has.
    step : float, optional
        The mean delay of one tap. By default one sample; in continuous time it must be given. Any other step makes
        each tap a first-order lag.
    anticausal : bool, optional
        Whether Zames-Falb multipliers have anticausal terms, and Popov terms are used.

    Raises
    ------
    ValueError
        If there are more than 24 poles or 128 lags.

    References
    ----------
    J. Veenman, C. W. Scherer and H. Köroğlu, "Robust stability and performance analysis based on integral quadratic
    constraints", 2016.

    Examples
    --------
    >>> print(Basis(poles=[-1, -2 + 3j]))
    poles -1, -2±3j
    >>> print(Basis(lags=4, anticausal=False))
    4 lags
    """

    tag = "basis/1"

    poles: tuple[complex, ...] = ()
    lags: int = 0
    step: float | None = None
    anticausal: bool = True

    def __init__(self, poles: ArrayLike = (), lags: int = 0, step: float | None = None, anticausal: bool = True):
        listed = np.array(list(poles) if isinstance(poles, Iterable) and not isinstance(poles, np.ndarray) else poles)
        if listed.dtype.kind not in "iufc" and not all(isinstance(p, numbers.Complex) for p in listed.flat):
            raise TypeError(f"basis poles must be numbers, not {poles!r}")
        if np.squeeze(listed).ndim > 1:
            raise ValueError(f"basis poles must be a flat list, not an array of the shape {listed.shape}")
        given = [complex(p) for p in listed.flat]
        if not np.isfinite(given).all():
            raise ValueError(f"basis poles must be finite, not {given}")
        kept = [p for p in given if p.imag >= 0 or p.conjugate() not in given]
        vars(self).update(
            poles=tuple(complex(p.real, abs(p.imag)) if p.imag else p.real for p in kept),
            lags=count(lags, "lags", least=0),
            step=None if step is None else positive(step, "step"),
            anticausal=flag(anticausal, "anticausal"),
        )
        within("basis poles", len(self.poles))
        within("basis lags", self.lags)

    def __str__(self) -> str:
        poles = ", ".join(f"{p.real:.4g}±{p.imag:.4g}j" if p.imag else f"{p.real:.4g}" for p in self.poles)
        lags = f"{self.lags} lag{'s' * (self.lags > 1)}" + ("" if self.step is None else f" of {self.step:.4g}")
        return "; ".join([f"poles {poles}"] * bool(poles) + [lags] * bool(self.lags)) or "constant"

    def at(self, time: Time) -> "Basis":
        """Without the poles that are too slow for a rate."""
        fast = tuple(p for p in self.poles if time.holds(np.asarray(p)))
        return self if fast == self.poles else replace(self, poles=fast)

    def realization(self, time: Time) -> tuple[Array, Array]:
        """(A, B) of a one-input filter whose states are orthogonal basis functions of about unit gain."""
        found = orthogonal(self.poles, time)
        return found.A, found.B

    def kernels(self, time: Time) -> list[tuple[float, int]]:
        """The chains of equal first-order lags, as (pole, length), whose impulse responses are not negative."""
        chains = [(p.real, 1) for p in self.poles if not p.imag]
        if self.lags and time.discrete:
            chains.append((0.0 if self.step is None else max(1 - time.dt / self.step, 0.0), self.lags))
        elif self.lags and self.step is not None:
            chains.append((-1 / self.step, self.lags))
        return [(p, length) for p, length in chains if p >= 0 or not time.discrete]
