"""An uncertain model that covers a family of systems or of measured frequency responses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import control as ct
import numpy as np

from ..blocks.norms import Dynamics
from ..kernel.timebase import Time
from ..lft.systems import UncertainSystem, names_of, uncertain
from ..numerics.freqresp import AT_NYQUIST, frequency_grid
from ..numerics.limits import within
from ..numerics.statespace import Array, Realization, balance, common_dt, realize
from ..numerics.validation import count, one_of
from .model_error import ModelError, error, response
from .weights import fitted

FORMS = {"input": "nominal * (I + W * {})", "output": "(I + W * {}) * nominal", "additive": "nominal + W * {}"}
HIGHEST_ORDER = 12
"""Beyond this a fit takes many seconds, and the weight's polynomials lose their accuracy."""
FLOOR = 1e-3
"""The weight follows the error down to this share of its peak, or of 100% if a relative error is larger."""
ROUNDS = 4
"""How often the fit is repeated with the frequencies at which it fell short."""
SPARE = 1e-6
"""The weight is this much above the error, so that rounding in its coefficients does not uncover it."""
PER_DECADE = 16  # of the first grid on which the errors of models are sampled
MISSED, AROUND = 1.01, [0.99, 1, 1.01]  # an error this many times the weight adds these multiples of its frequency
INFINITE = 1e9  # a warped frequency this many times the median stands for the Nyquist frequency
DECADE = 10  # beyond the other frequencies by this factor, a weight is about flat


@dataclass(frozen=True, eq=False, repr=False)
class Cover:
    """What `cover` returns. Its `system` is the uncertain model, with the nominal's signal names.

    Parameters
    ----------
    weight : control.TransferFunction
        The scalar weight W. It is stable and minimum phase.
    nominal, kind, name
        As they were given to `cover`.
    omega, error : array
        The frequencies of the fit, and the largest error of any member at each.
    measured : bool
        Whether some member is data, so that the cover is known to hold only at its frequencies.

    Examples
    --------
    >>> import control as ct, iqc_control as iqc
    >>> iqc.cover([ct.tf(1.2, [1, 1])], ct.tf(1, [1, 1]), order=0).measured
    False
    """

    weight: ct.TransferFunction
    nominal: ct.LTI
    kind: str
    name: str
    omega: Array
    error: Array
    measured: bool

    @cached_property
    def system(self) -> UncertainSystem:
        """The uncertain model."""
        G, (p, m) = uncertain(self.nominal), self.nominal.shape
        shape = {"input": (m, m), "output": (p, p), "additive": (p, m)}[self.kind]
        spread = uncertain(self.weight) * Dynamics(1, shape=shape, name=self.name)
        if self.kind == "additive":
            system = G + spread
        else:
            factor = spread + np.eye(shape[0])
            system = G * factor if self.kind == "input" else factor * G
        system.update_names(**names_of(self.nominal))
        return system

    def __repr__(self) -> str:
        holds = "at all frequencies"
        if self.measured:
            holds = (
                f"at the measured frequencies only, from {self.omega[0]:.4g} to {self.omega[-1]:.4g} rad/time unit; "
                "the data are assumed to have the nominal's unstable poles and zeros"
            )
        return (
            f"cover   {FORMS[self.kind].format(self.name)}, with {self.name} stable and of norm at most 1\n"
            f"errors  from {self.error.min():.3g} to {self.error.max():.3g}\n"
            f"weight  of order {len(self.weight.poles())}\n"
            f"holds   {holds}"
        )


def cover(
    family: ct.LTI | Iterable[ct.LTI], nominal: ct.LTI, order: int = 2, *, kind: str = "input", name: str = "Delta"
) -> Cover:
    """Fit a weight W such that `nominal * (I + W * Delta)` holds every member, for stable Delta of norm at most 1.

    For a system the cover is checked at all frequencies, in floating point. For data it holds at the measured ones.

    Parameters
    ----------
    family : list of StateSpace, TransferFunction or FrequencyResponseData
        The members, with the nominal's size and timebase. Each set of data may have its own frequencies.
    nominal : StateSpace or TransferFunction
        It must be square, unless the error is additive.
    order : int, optional
        The order of the weight, from 0 to 12.
    kind : str, optional
        "input" as above, "output" for `(I + W * Delta) * nominal`, or "additive" for `nominal + W * Delta`.
    name : str, optional
        The name of the `Dynamics` block. Two covers in one loop need two names.

    Returns
    -------
    Cover
        With the `.weight` and the uncertain `.system`.

    Raises
    ------
    ValueError
        If no stable Delta gives some system: its unstable poles are not the nominal's, it lacks one of the nominal's
        unstable zeros, or it rolls off more slowly. Also if sizes or timebases differ.

    References
    ----------
    S. Skogestad and I. Postlethwaite, Multivariable Feedback Control, 2005 (multiplicative uncertainty weights).

    Examples
    --------
    >>> import control as ct, iqc_control as iqc
    >>> G = ct.tf(1, [1, 1])
    >>> fit = iqc.cover([k * G * ct.tf(1, [0.1, 1]) for k in (0.8, 1.2)], G, order=1)
    >>> print(round(fit.weight.dcgain(), 2))
    0.2
    """
    order, kind = count(order, "order", least=0), one_of(kind, "kind", FORMS)
    within("poles of a weight", order, HIGHEST_ORDER)
    if not (isinstance(name, str) and name):
        raise TypeError(f"name must be a string, not {name!r}")
    G = _system(nominal, "the nominal")
    if kind != "additive" and len(G.D) != G.D.shape[1]:
        raise ValueError(f'a relative error needs a square nominal, not one of shape {G.D.shape}; use kind="additive"')
    members = _members(family, G)
    dt = common_dt(G.dt, *(member.dt for member in members.values()), what="the nominal and the family") or 0
    time = Time(float(dt))
    try:
        models = {what: ModelError(H, G, kind, time) for what, H in members.items() if isinstance(H, Realization)}
        data = [_measured(H, G, kind, time, what) for what, H in members.items() if what not in models]
        for what, model in models.items():
            model.require_stable(what)
    except np.linalg.LinAlgError:
        raise ValueError('the nominal is singular, so there is no relative error; use kind="additive"') from None
    weight, nu, needed = _covering(list(models.values()), data, order, kind, time, dt)
    nominal = nominal if isinstance(nominal, ct.LTI) else G.system()
    return Cover(weight, nominal, kind, name, time.omega(nu), needed, bool(data))


def _system(value: ct.LTI, what: str) -> Realization:
    if isinstance(value, UncertainSystem):
        raise TypeError(f"{what} is uncertain; take members with .nominal() or .at(...)")
    return realize(value, what)


def _members(family: ct.LTI | Iterable[ct.LTI], G: Realization) -> dict[str, Realization | ct.FrequencyResponseData]:
    single = isinstance(family, ct.InputOutputSystem) or not isinstance(family, Iterable)
    members: dict[str, Any] = {}
    for k, member in enumerate([family] if single else family):
        what, data = f"family[{k}]", isinstance(member, ct.FrequencyResponseData)
        members[what] = member if data else _system(member, what)
        if (shape := members[what].shape if data else members[what].D.shape) != G.D.shape:
            raise ValueError(f"sizes do not match: {what} has the shape {shape}, and the nominal {G.D.shape}")
    if not members:
        raise ValueError("the family is empty")
    return members


def _measured(data: ct.FrequencyResponseData, G: Realization, kind: str, time: Time, what: str) -> tuple[Array, Array]:
    """The frequencies as `time` counts them, and the size of the error at each."""
    omega, values = abs(np.asarray(data.omega, float)), np.moveaxis(data.frdata, -1, 0)
    if not (len(omega) and np.isfinite(omega).all() and np.isfinite(values).all()):
        raise ValueError(f"{what} is empty, or has NaN or infinite entries")
    if omega.max() * time.dt > np.pi * (1 + AT_NYQUIST):
        raise ValueError(f"{what} has frequencies above the Nyquist frequency {np.pi / time.dt:g}")
    points = np.exp(1j * data.omega * time.dt) if time.discrete else 1j * data.omega
    try:
        sizes = np.linalg.norm(error(values, response(balance(G)[0], points), kind), 2, axis=(1, 2))
    except np.linalg.LinAlgError:
        raise ValueError(
            f"the nominal has a pole or is singular at a frequency of {what}; leave that one out"
        ) from None
    return abs(time.warp(points)), sizes


def _covering(
    models: Sequence[ModelError], data: Sequence[tuple[Array, Array]], order: int, kind: str, time: Time, dt: float
) -> tuple[ct.TransferFunction, Array, Array]:
    """The weight, and the frequencies and the errors that it was fitted to."""
    grid = (
        frequency_grid(np.concatenate([model.corners for model in models]), PER_DECADE)[1:-1] if models else np.zeros(0)
    )
    for _ in range(ROUNDS):
        curves = [*data, *((grid, model.sizes(grid)) for model in models)]
        nu = np.unique(np.concatenate([at for at, _ in curves]))
        # Between its own frequencies each curve counts too, or the weight would dip where a smaller one was measured.
        needed = np.max([np.interp(nu, np.sort(at), sizes[np.argsort(at)], 0, 0) for at, sizes in curves], axis=0)
        if not needed.max() > 0:
            raise ValueError("every member equals the nominal, so there is nothing to cover")
        floor = FLOOR * (needed.max() if kind == "additive" else min(needed.max(), 1))
        weight = _weight(*fitted(*_inner(nu, np.maximum(needed, floor)), order), dt)
        peaks = [model.peak(realize(weight).system()) for model in models]
        short = [where for level, where in peaks if level > MISSED]
        if not short:
            break
        grid = np.union1d(grid, np.outer(short, AROUND))
    levels = [(sizes / abs(weight(time.point(at)))).max() for at, sizes in data] + [level for level, _ in peaks]
    return weight * (max(levels) * (1 + SPARE)), nu, needed


def _inner(nu: Array, needed: Array) -> tuple[Array, Array]:
    """With zero and the Nyquist frequency, which have no logarithm, moved a decade beyond the others."""
    inner = nu[(nu > 0) & (nu < INFINITE * np.median(nu))]
    low, high = (inner[0] / DECADE, inner[-1] * DECADE) if len(inner) else (1 / DECADE, DECADE)
    return np.clip(nu, low, high), needed


def _weight(zeros: Array, poles: Array, gain: float, dt: float) -> ct.TransferFunction:
    """In discrete time the fit is in s = (z - 1) / (z + 1), which keeps magnitudes, stability and minimum phase."""
    if dt:
        gain *= (np.prod(1 - zeros) / np.prod(1 - poles)).real
        zeros, poles = (1 + zeros) / (1 - zeros), (1 + poles) / (1 - poles)
    weight = ct.tf(gain * np.atleast_1d(np.poly(zeros).real), np.atleast_1d(np.poly(poles).real), dt)
    if dt and max(abs(np.r_[0, weight.poles(), weight.zeros()])) >= 1:
        raise ValueError("at this sample time a transfer function cannot hold the weight's slow poles; lower the order")
    return weight
