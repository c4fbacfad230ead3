"""Quadratic constraints on gradients, as terms of a supply. Signals are rows over the states and the inputs."""

from collections.abc import Collection, Iterable
from typing import Any

from ..kernel.lmi import Matrix, Program
from ..kernel.timebase import Time
from .inputs import one_of

MULTIPLIERS = ("sector", "off_by_one", "component_sector", "component_off_by_one")  # thesis (5.16) to (5.19)


def chosen(names: Any, known: Collection[str]) -> tuple[str, ...]:
    """A user's `multipliers=` as a tuple of names."""
    if isinstance(names, str):
        names = MULTIPLIERS[:3] if names == "thesis" else [names]
    if not isinstance(names, Iterable):
        raise TypeError(f"multipliers must be 'thesis' or a list of names, not {names!r}")
    given = {one_of(name, "each multiplier", known) for name in names}
    return tuple(name for name in known if name in given)


def product(left: Matrix, weight: Matrix, right: Matrix) -> Matrix:
    """The symmetric matrix of twice left' weight right."""
    half = left.T @ weight @ right
    return half + half.T


def gain_bound(program: Program, gain: float, cause: Any, effect: Any) -> Matrix:
    """A new multiple of gain² cause² - effect², for exact rows."""
    weight, allowed, effect = program.nonnegative(), program.constant(cause) * gain, program.constant(effect)
    return allowed.T @ weight @ allowed - effect.T @ weight @ effect


def monotone_weights(program: Program, sector: bool, off_by_one: bool) -> list[Matrix | None]:
    """New weights for `monotone`."""
    return [program.nonnegative() if used else None for used in (sector, off_by_one)]


def monotone(
    program: Program, time: Time, weights: list[Matrix | None], p: Any, q: Any, previous: Any = None
) -> Matrix:
    """The sector and off-by-one IQCs (thesis Lemma 7), both rho-hard, of the exact rows p = w - m v and q = L v - w.

    `previous` is the last value of q.
    """
    (sector, off_by_one), p, q = weights, program.constant(p), program.constant(q)
    supply = 0 if sector is None else product(p, sector, q)
    if off_by_one is None:
        return supply
    return product(p, off_by_one, q - program.constant(previous) * time.rho * time.rho) + supply
