"""The multipliers' bases for questions that no single frequency decides."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..interconnection.loop import Loop
from ..multipliers.basis import Basis
from ..numerics.freqresp import frequency_grid
from ..numerics.statespace import Array
from .basis_selection import Growth
from .frequencies import local_minima


def richer_bases(loop: Loop) -> Iterator[Basis]:
    """Ever richer bases, the constant one first, with poles where the loop's signals have most of their energy."""
    yield Basis()
    nu, weights = _energetic(loop)
    growth = Growth(loop, loop.time)
    basis: Basis | None = growth.first(float(nu[0]))
    if basis == Basis():
        basis = growth.after(Basis(), nu, weights, False)
    while basis is not None:
        yield basis
        basis = growth.after(basis, nu, weights, False)


def resonant(loop: Loop, basis: Basis) -> Basis:
    """With one damped pair for poles, at the main frequency. It can follow a resonance that parameters move."""
    return replace(basis, poles=(complex(loop.time.unwarp(_energetic(loop)[0][0] * np.array(-0.5 + 0.866j))),))


def _energetic(loop: Loop) -> tuple[Array, Array]:
    """The frequencies at which the nominal responses' energy per octave peaks, and their weights, heaviest first."""
    nu = frequency_grid(loop.time.warp(loop.response.poles), 8)[1:-1]
    G = loop.response(loop.time.point(nu)) - loop.shifted[0].D
    density = abs(G.reshape(len(nu), -1)) ** 2 * (nu / (1 + loop.time.discrete * nu**2))[:, None]
    heights = density.max(axis=0, initial=0)
    density = (density / np.where(heights > 0, heights, 1)).sum(axis=1).round(6) + 1e-6  # rounding breaks no tie
    peaks = local_minima(-density)
    peaks = peaks[np.argsort(-density[peaks])]
    return nu[peaks], density[peaks]
