"""A loop seen from other signals of its diagram: as inputs, as outputs, or as break points."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from ..numerics.state_names import matching
from ..numerics.statespace import Realization
from ..numerics.wording import suggestion
from .loop import Loop

Signals = str | int | Sequence[str | int] | None
"""One signal or several. A name without an index stands for all its entries, and a number counts those of d or e."""


class WithSignals(Loop):
    """A loop that knows the signals of its diagram.

    Attributes
    ----------
    diagram : the `Diagram` that the loop was built from, if any. It is no part of the problem, and is not saved.
    """

    diagram: Any = None

    def between(self, inputs: Signals = None, outputs: Signals = None) -> Self:
        """The same loop with other signals as its performance channel d -> e.

        It is the loop that `interconnect` gives for these `inputs` and `outputs`: d is added to a signal, and e reads
        a signal before any such sum. A loop that was given as G and blocks, or loaded from a file, has the inputs and
        outputs of G as its signals.

        Parameters
        ----------
        inputs, outputs : str, int or a list of them, optional
            Names of signals. "u" stands for all of "u[0]", "u[1]" and so on, and "plant.u" for that part's signal.
            A number counts the loop's own inputs or outputs, which `None` keeps.

        Returns
        -------
        Feedback

        Raises
        ------
        ValueError
            If a name is unknown or ambiguous, or an output differentiates an input.

        Examples
        --------
        >>> import control as ct, iqc_control as iqc
        >>> plant = iqc.tf([1], [1, iqc.Parameter(1, 2, name="a")], inputs="e", outputs="y")
        >>> loop = iqc.interconnect([plant, ct.summing_junction(["r", "-y"], "e")], inputs="r", outputs="e")
        >>> round(loop.between("r", "y").gain().bound, 2)  # as loop.gain(outputs="y")
        0.5
        """
        if inputs is None and outputs is None:
            return self
        d, e = own_signals(self)
        return _diagram(self).between(_names(inputs, "inputs", d), _names(outputs, "outputs", e))

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"diagram": self.diagram}


Drawn = TypeVar("Drawn", bound=WithSignals)


def with_diagram(loop: Drawn, diagram: Any) -> Drawn:
    """A new loop, which keeps the diagram that it was built from."""
    object.__setattr__(loop, "diagram", diagram)
    return loop


def broken_at(loop: Drawn, at: Signals, cut: bool = False) -> Drawn:
    """The loop whose d is added to the signals `at`, and whose e is those signals before that sum.

    With the loop transfer L at these break points, d -> e is -T = -L (I + L)⁻¹, and the sensitivity is I more. If
    the signals are `cut`, d takes their place, and d -> e is -L.
    """
    return _diagram(loop).broken_at(_names(at, "at", None), cut)


def _diagram(loop: WithSignals) -> Any:
    return loop.diagram or Channels(loop)


def own_signals(loop: Loop) -> tuple[list[str], list[str]]:
    """The names of the entries of d and of e."""
    inputs, outputs = loop.labels or (loop.G.input_labels, loop.G.output_labels)
    return list(inputs[loop.nw :]), list(outputs[loop.nv :])


def unknown_signal(name: str, known: Iterable[str], advice: str = "") -> ValueError:
    """The error for a name that is not among a loop's signals."""
    names = list(dict.fromkeys(known))
    return ValueError(f"the loop has no signal {name!r}{suggestion(name, names)}; its signals are {names}{advice}")


def distinct(labels: list[str]) -> list[str]:
    """The labels, if none is there twice."""
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"the signal {twice[0]!r} is listed twice")
    return labels


def _names(given: object, what: str, own: list[str] | None) -> list[str]:
    if given is None and own is not None:
        return own
    names = []
    for item in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if isinstance(item, str):
            names.append(str(item))
        elif own is None or isinstance(item, bool) or not isinstance(item, int | np.integer):
            kinds = "a signal's name" if own is None else "a signal's name or index"
            raise TypeError(f"{what} must be {kinds}, or a list of those, not {item!r}")
        elif -len(own) <= item < len(own):
            names.append(own[item])
        else:
            raise ValueError(f"{what}={item} is out of range: the loop's own {what} are {own}")
    if not names:
        raise ValueError(f"{what} names no signal")
    return names


@dataclass(frozen=True)
class Channels:
    """The diagram of a loop that was given as G and its blocks. Its signals are the inputs and outputs of G."""

    loop: Loop

    def between(self, inputs: list[str], outputs: list[str]) -> Loop:
        (w, v), (d, e) = self._inner, own_signals(self.loop)
        return self._chosen(self._found(inputs, [*d, *w, *v]), self._found(outputs, [*e, *w, *v]))

    def broken_at(self, at: list[str], cut: bool) -> Loop:
        (w, v), loop = self._inner, self.loop
        inner = self._found(at, [*w, *v])
        return self._chosen([loop.nd + k for k in inner], [loop.ne + k for k in inner], inner * cut)

    @property
    def _inner(self) -> tuple[list[str], list[str]]:
        G = self.loop.G
        return G.input_labels[: self.loop.nw], G.output_labels[: self.loop.nv]

    def _found(self, names: list[str], labels: list[str]) -> list[int]:
        advice = ". Only a loop that iqc.interconnect has just built knows the signals inside its G"
        for name in names:
            if not matching(name, labels):
                raise unknown_signal(name, labels, advice)
        return [k for name in names for k in matching(name, labels)]

    def _chosen(self, columns: list[int], rows: list[int], cut: Sequence[int] = ()) -> Loop:
        """With these of the inputs (d, to w, to v) and of the outputs (e, w, v), and some of (w, v) cut."""
        loop, G, (w, v), (d, e) = self.loop, self.loop.plant, self._inner, own_signals(self.loop)
        n, nv, nw = len(G.A), loop.nv, loop.nw
        M = G.system_matrix
        M = np.hstack([M, M[:, n : n + nw]])
        M[:, [n + k for k in cut if k < nw]] = 0
        M = np.vstack([M, np.eye(nw, M.shape[1], n), M[n : n + nv]])
        M[[n + k - nw for k in cut if k >= nw]] = 0
        M = np.hstack([M, np.eye(len(M), nv, -n)])
        M = M[np.ix_(np.r_[: n + nv, n + nv + np.array(rows, int)], np.r_[: n + nw, n + nw + np.array(columns, int)])]
        inputs, outputs = distinct([[*d, *w, *v][k] for k in columns]), distinct([[*e, *w, *v][k] for k in rows])
        system = Realization.of_matrix(M, n, G.dt).system(
            states=loop.state_labels, inputs=_apart(w, inputs) + inputs, outputs=_apart(v, outputs) + outputs
        )
        return type(loop)(system, loop.delta, loop.sign)


def _apart(labels: list[str], taken: list[str]) -> list[str]:
    return [f"block_{label}" if label in taken else label for label in labels]
