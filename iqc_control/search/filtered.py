"""The blocks' multipliers as functions of frequency."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..kernel.lmi import Linear, Matrix, room_for
from ..kernel.signals import Signals
from ..numerics.freqresp import Response
from ..numerics.statespace import Array

GROUP_INPUTS, GROUP_SOURCES = 8, 32  # up to which blocks are handled as one, since NumPy's calls then outweigh its work
FEW_ROWS = 24  # up to which, for the same reason, a group's terms are joined into one
AT_ONCE = 4_000_000  # entries of a product with a weight, so that a long basis fits in memory


class _Product(NamedTuple):
    """Half of a term, or of several: the rows of its two sides, its weight indexed (row, unknown, column), and those
    unknowns among the group's. A known weight counts as one unknown."""

    left: slice
    weight: Array
    right: slice
    unknowns: slice


class Filtered:
    """The terms of a few blocks, as filters on their inputs: each block's v, w - centre v, dv and unknown signals.

    Attributes
    ----------
    place : of these inputs among those of all blocks.
    unknowns : those of the terms, among the program's.
    """

    def __init__(self, statements: Sequence[Signals], first: int):
        inputs: list[int] = []
        states: list[int] = []
        terms, motions, width = [], [], 0
        for s in statements:
            inputs += [width + column for column in _input_columns(s)]
            states += [width + column for column in s.state_columns]
            # Either way round a term gives the same form, and the longer side is cheaper to sum over first.
            terms += [(width, a, W, b) if len(a) >= len(b) else (width, b, W.T, a) for a, W, b in s.terms]
            motions.append((width, s.motion()))
            width += s.width
        self.place, self.order = slice(first, first + len(inputs)), len(states)
        self.unknowns = unknowns_of([weight for _, _, weight, _ in terms])
        sides = [(at, left.rows) for at, left, _, _ in terms] + [(at, right.rows) for at, _, _, right in terms]
        rows = _stacked([*sides, (0, np.eye(width)[states]), *motions], width)
        self.products = _products([weight for _, _, weight, _ in terms], self.unknowns)
        end, on_states, on_inputs = len(rows) - len(states), rows[:, states], rows[:, inputs]
        self.direct = on_inputs[:end] + 0j
        self.filter = Response(on_states[end:], on_inputs[end:], on_states[:end], self.direct) if states else None

    def __call__(self, points: Array) -> Array:
        """The terms' left sides, their right sides and the filters' states, indexed (point, entry, input)."""
        return self.direct[None].repeat(len(points), 0) if self.filter is None else self.filter(points)

    def multiplier(self, sides: Array, values: Array | None) -> Array:
        """Half of the multiplier, to be added to its adjoint, indexed (point, row, unknown, column).

        With `values` there is one "unknown": their combination.
        """
        points, _, inputs = sides.shape
        own = self.unknowns
        count = 1 if values is not None else own.stop - own.start
        room_for(points * inputs**2 * count)
        total = np.zeros((points, inputs, count, inputs), complex)
        for left, weight, right, place in self.products:
            if values is not None and own.stop:
                weight, place = values[own][place] @ weight, slice(1)
            for first in range(0, points, most := AT_ONCE // (inputs * weight[0].size) or 1):
                some, sums = sides[first : first + most], total[first : first + most]
                weighted = some[:, left].conj().mT.reshape(-1, len(weight)) @ weight.reshape(len(weight), -1)
                product = weighted.reshape(len(some), -1, weight.shape[-1]) @ some[:, right]
                sums[:, :, place] += product.reshape(len(some), inputs, -1, inputs)
        return total


def _input_columns(s: Signals) -> list[int]:
    return [*range(s.nv + s.nw), *s.derivative_columns, *s.unknown_columns]


def unknowns_of(weights: Sequence[Matrix]) -> slice:
    """The range of the unknowns in some weights."""
    spans = [weight.unknowns for weight in weights if isinstance(weight, Linear)]
    return slice(min([span.start for span in spans], default=0), max([span.stop for span in spans], default=0))


def _stacked(parts: Sequence[tuple[int, Array]], width: int) -> Array:
    """Matrices one below the other, each from its own first column on."""
    whole, row = np.zeros((sum([len(part) for _, part in parts]), width)), 0
    for column, part in parts:
        whole[row : row + len(part), column : column + part.shape[1]] = part
        row += len(part)
    return whole


def _products(weights: Sequence[Matrix], unknowns: slice) -> list[_Product]:
    lefts = sum([weight.shape[0] for weight in weights])
    products, row, column = [], 0, lefts
    for weight in weights:
        terms, first = (
            (weight.terms, weight.start - unknowns.start) if isinstance(weight, Linear) else (weight[None], 0)
        )
        count, rows, columns = terms.shape
        left, right = slice(row, row := row + rows), slice(column, column := column + columns)
        products.append(_Product(left, terms.swapaxes(0, 1) / 2, right, slice(first, first + count)))
    if len(products) < 2 or lefts > FEW_ROWS:
        return products
    joined = np.zeros((lefts, max(unknowns.stop - unknowns.start, 1), column))
    for left, weight, right, place in products:
        joined[left, place, right] = weight
    return [_Product(slice(lefts), joined[:, :, lefts:].copy(), slice(lefts, column), slice(joined.shape[1]))]


def in_groups(statements: Sequence[Signals]) -> Iterator[Filtered]:
    """The blocks' terms, with those of small neighbours together."""
    start = first = inputs = sources = 0
    for k, s in enumerate(statements):
        own = s.width - len(s.state_columns)
        if k > start and (inputs + own > GROUP_INPUTS or sources + s.width > GROUP_SOURCES):
            yield Filtered(statements[start:k], first)
            start, first, inputs, sources = k, first + inputs, 0, 0
        inputs, sources = inputs + own, sources + s.width
    if statements:
        yield Filtered(statements[start:], first)
