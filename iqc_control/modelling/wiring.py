"""The connections of a block diagram, as python-control reads them from the signals' names, and the checks on them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import control as ct
import numpy as np

from ..interconnection.signals import distinct, unknown_signal
from ..numerics.state_names import matching
from ..numerics.statespace import Array, common_dt
from ..numerics.wording import suggestion


class PartSignals(NamedTuple):
    """A part from the outside. `title` is how messages call it."""

    name: str | None
    title: str
    inputs: list[str]
    outputs: list[str]
    dt: float | None


class DiagramSignal(NamedTuple):
    """One signal of a diagram: the column of `entries` that adds to it, and the row of `exits` that reads it."""

    label: str
    entry: Array
    exit: Array


@dataclass(frozen=True)
class Wiring:
    """u = links y + entries r, and e = exits [y; u], for the parts' stacked inputs u and outputs y."""

    parts: Sequence[PartSignals]
    links: Array
    entries: Array
    exits: Array
    inputs: list[str]
    outputs: list[str]

    def owners(self, side: str) -> Array:
        """For each entry of u ("inputs") or y ("outputs"), the index of its part."""
        return np.repeat(np.arange(len(self.parts)), [len(getattr(part, side)) for part in self.parts])

    def signals(self, side: str) -> list[str]:
        return [signal for part in self.parts for signal in getattr(part, side)]

    def timebase(self) -> float | None:
        """The timebase of all parts. An error names the signal at which two meet."""
        readers, writers, signals = self.owners("inputs"), self.owners("outputs"), self.signals("outputs")
        for i, j in np.argwhere(self.links):
            a, b = self.parts[writers[j]], self.parts[readers[i]]
            common_dt(a.dt, b.dt, what=f"{a.title} and {b.title}, which the signal {signals[j]!r} joins,")
        timed = {(part.dt is True, part.dt): part for part in self.parts}
        for a, b in combinations(timed.values(), 2):
            common_dt(a.dt, b.dt, what=f"the signals {a.outputs} of {a.title} and {b.outputs} of {b.title}")
        return common_dt(*(part.dt for part in self.parts))

    def with_unused(self, ignore_inputs: Sequence[str], ignore_outputs: Sequence[str]) -> "Wiring":
        """With each input that nothing drives added to the inputs, and each unused output to the outputs."""
        u, y = self._loose("inputs", ignore_inputs), self._loose("outputs", ignore_outputs)

        def names(side: str, added: list[int]) -> list[str]:
            found = list(getattr(self, side))
            for i in added:
                name = self.signals(side)[i]
                found.append(f"part{self.owners(side)[i] + 1}_{name}" if name in found else name)
            return found

        return replace(
            self,
            entries=np.hstack([self.entries, np.eye(len(self.links))[:, u]]),
            exits=np.vstack([self.exits, np.eye(sum(self.links.shape))[y]]),
            inputs=names("inputs", u),
            outputs=names("outputs", y),
        )

    def between(self, inputs: list[str], outputs: list[str]) -> "Wiring":
        """With other signals as the inputs and outputs. An input adds to what the parts read."""
        d = [signal for name in inputs for signal in self._named(name, "own inputs", "inputs", "outputs")]
        e = [signal for name in outputs for signal in self._named(name, "own outputs", "outputs", "inputs")]
        if unread := [signal.label for signal in d if not signal.entry.any()]:
            raise ValueError(f"no part reads the signal {unread[0]!r}, so an input there has no effect")
        return self._with(d, e)

    def broken_at(self, at: list[str], cut: bool) -> "Wiring":
        """With inputs that add to these signals or, if they are `cut`, replace them. The outputs come before that."""
        signals = [signal for name in at for signal in self._named(name, "outputs", "inputs")]
        written = np.vstack([np.eye(self.links.shape[1]), self.links])  # [y; u] without the inputs
        signals = [s._replace(exit=np.r_[s.exit @ written, np.zeros(len(self.links))]) for s in signals]
        if outer := [signal.label for signal in signals if not (signal.entry.any() and signal.exit.any())]:
            raise ValueError(f"the signal {outer[0]!r} does not lead from one part to another, so it is no break point")
        broken = self._with(signals, signals)
        through = broken.entries @ broken.exits[:, : self.links.shape[1]]
        if (through != self.links)[through != 0].any():
            raise ValueError(f"the signals {at} share a wire, so they cannot be break points together")
        return replace(broken, links=self.links - through) if cut else broken

    def _with(self, d: list[DiagramSignal], e: list[DiagramSignal]) -> "Wiring":
        entries = np.reshape([signal.entry for signal in d], (len(d), len(self.links))).T
        exits = np.reshape([signal.exit for signal in e], (len(e), sum(self.links.shape)))
        inputs, outputs = (distinct([signal.label for signal in side]) for side in (d, e))
        return replace(self, entries=entries, exits=exits, inputs=inputs, outputs=outputs)

    def _named(self, name: str, *places: str) -> list[DiagramSignal]:
        """The signals of a name, from the first of these places that has it."""
        none = np.zeros(0)
        for place in places:
            if place == "own inputs":
                found = [DiagramSignal(self.inputs[k], self.entries[:, k], none) for k in matching(name, self.inputs)]
            elif place == "own outputs":
                found = [DiagramSignal(self.outputs[k], none, self.exits[k]) for k in matching(name, self.outputs)]
            else:
                found = self._of_parts(name, place)
            if found:
                return found
        raise unknown_signal(name, [*self.signals("outputs"), *self.signals("inputs")])

    def _of_parts(self, name: str, side: str) -> list[DiagramSignal]:
        """Equal labels are one signal if they are wired alike. A part's name before a label picks that part's."""
        labels, (m, p) = self.signals(side), self.links.shape
        full = [f"{self.parts[owner].name}.{label}" for owner, label in zip(self.owners(side), labels, strict=True)]
        labels, found = labels if matching(name, labels) else full, []
        for label in dict.fromkeys(labels[k] for k in matching(name, labels)):
            at = [k for k, other in enumerate(labels) if other == label]
            wires = self.links.T[at] if side == "outputs" else self.links[at]
            if (wires != wires[0]).any():
                raise ValueError(f"several signals have the name {label!r}; choose among {[full[k] for k in at]}")
            if side == "outputs":
                entry, exit_ = wires[0], np.eye(p + m)[at].sum(axis=0)
            else:
                entry, exit_ = np.eye(m)[at].sum(axis=0), np.eye(p + m)[p + at[0]]
            found.append(DiagramSignal(label.replace(".", "_"), entry, exit_))
        return found

    def _used(self, side: str) -> Array:
        if side == "inputs":
            return np.hstack([self.links, self.entries]).any(axis=1).ravel()
        return np.vstack([self.links, self.exits[:, : self.links.shape[1]]]).any(axis=0).ravel()

    def require_connected(self, ignore_inputs: Sequence[str], ignore_outputs: Sequence[str]) -> None:
        """Refuse an input that nothing drives, and a part that drives nothing. Other unused outputs get a warning."""
        for i in self._loose("inputs", ignore_inputs):
            part, signal = self.parts[self.owners("inputs")[i]], self.signals("inputs")[i]
            raise ValueError(
                f"the input {signal!r} of {part.title} is not connected: no part has such an output, and it is not "
                f"among the inputs{suggestion(signal, [*self.signals('outputs'), *self.inputs])}"
            )
        read = self._used("outputs")
        owners, signals = self.owners("outputs"), self.signals("outputs")
        loose = self._loose("outputs", ignore_outputs)
        for j in loose:
            if not read[owners == owners[j]].any():
                raise ValueError(
                    f"the output {signals[j]!r} of {self.parts[owners[j]].title} is not connected, so that part has no "
                    f"effect; list it in outputs or ignore_outputs{suggestion(signals[j], self.signals('inputs'))}"
                )
        if loose:
            unused = [signals[j] for j in loose]
            warnings.warn(f"unused outputs {unused}; list them in ignore_outputs if that is meant", stacklevel=3)

    def _loose(self, side: str, ignored: Sequence[str]) -> list[int]:
        used = self._used(side)
        spellings = [
            {name for base in (signal, signal.partition("[")[0]) for name in (base, f"{self.parts[owner].name}.{base}")}
            for owner, signal in zip(self.owners(side), self.signals(side), strict=True)
        ]
        for name in ignored:
            if not any(name in names for names in spellings):
                raise ValueError(f"ignore_{side} lists {name!r}, but no part has that among its {side}")
        return [i for i, names in enumerate(spellings) if not used[i] and names.isdisjoint(ignored)]


def wire(parts: Sequence[PartSignals], **keywords: Any) -> Wiring:
    """What `control.interconnect` makes of these parts and keywords."""
    signals = {signal.partition("[")[0] for part in parts for signal in (*part.inputs, *part.outputs)}
    by_name = keywords["connections"] is None and keywords["inplist"] is None and keywords["outlist"] is None
    stand_ins, taken = [], set()
    for i, part in enumerate(parts):
        for side, labels in (("inputs", part.inputs), ("outputs", part.outputs)):
            if bad := [label for label in labels if not label or label[0] == "-" or labels.count(label) > 1]:
                raise ValueError(f"{bad[0]!r} among the {side} of {part.title} is repeated, empty or has a sign")
        if part.name in taken and not by_name:
            raise ValueError(f"two parts are named {part.name!r}, so their signals cannot be told apart")
        usable = part.name and part.name not in taken and "." not in part.name and part.name[0] != "-"
        name = part.name if usable and not (by_name and part.name in signals) else f"part {i}"
        taken |= {part.name} if part.name else set()
        stand_ins.append(ct.nlsys(None, np.zeros, name=name, inputs=part.inputs, outputs=part.outputs, dt=None))
    try:
        joined = ct.interconnect(stand_ins, check_unused=False, **keywords)
    except ValueError as error:
        missing = str(error).removeprefix("could not find signal ")
        if missing == str(error):
            raise
        asked = missing in (keywords["inplist"] or keywords["inputs"] or [])
        side = "inputs" if asked and not any(missing in part.inputs for part in parts) else "outputs"
        known = [signal for part in parts for signal in getattr(part, side)]
        raise ValueError(f"no part has the signal {missing!r} among its {side}{suggestion(missing, known)}") from None
    except IndexError as error:
        raise ValueError(
            f"a connection, input or output refers to a part or signal that is not there: {error}"
        ) from None
    for side, labels in (("inputs", joined.input_labels), ("outputs", joined.output_labels)):
        if len(labels) != getattr(joined, f"n{side}"):
            raise ValueError(f"a signal is listed twice in the {side} {keywords[side]}")
    return Wiring(
        parts, joined.connect_map, joined.input_map, joined.output_map, joined.input_labels, joined.output_labels
    )
