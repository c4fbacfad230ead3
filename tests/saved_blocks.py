"""Blocks of a user's own, as the manual shows them. The kept proofs name these classes."""

from dataclasses import dataclass, replace

import control as ct
import numpy as np

import iqc_control as iqc


@dataclass(frozen=True, repr=False)
class UnmodelledLag(iqc.Block):
    max: float

    @property
    def centre(self):
        return np.eye(1)

    def state_iqcs(self, s):
        if s.time.discrete or s.time.weighted:
            raise ValueError("its IQCs are for continuous time, without a rate")
        pole = np.array([[1 / self.max]])
        fast = s.v - s.filter(-pole, pole, s.v)
        w, lost, most = (s.lifted(signal) for signal in (s.w, s.v - s.w, fast))
        s.claim(w, s.program.positive(len(w)), lost)
        s.claim(most + lost, s.program.positive(len(w)), most - lost)

    def grown(self, factor):
        return replace(self, max=self.max * factor)

    def draw(self, rng, dt):
        return ct.tf(1, [self.max * min(1, rng.uniform(0.1, 2)), 1])


@dataclass(frozen=True, repr=False)
class OwnSlopes(iqc.SlopeRestricted):
    """Inherits everything."""


@dataclass(frozen=True, repr=False)
class OwnParameter(iqc.Parameter):
    """Inherits everything."""


@dataclass(frozen=True, repr=False)
class OwnDynamics(iqc.Dynamics):
    """Inherits everything."""


@dataclass(frozen=True, repr=False)
class Narrowed(iqc.Sector):
    """Adds to the IQCs of its parent, and sets its own scale."""

    radius = 2.0

    def state_iqcs(self, s):
        super().state_iqcs(s)
        weight = s.program.nonnegative()
        s.claim(0.9 * self.hi * s.v, weight)
        s.claim(s.w, -weight)


@dataclass(frozen=True, repr=False)
class Drifting(iqc.Block):
    """Borrows the IQCs of a block of the toolbox."""

    reach: float

    def state_iqcs(self, s):
        iqc.Parameter(-self.reach, self.reach, rate=0.05).state_iqcs(s)

    def draw(self, rng, dt):
        return self.reach


class Restating:
    """Makes a subclass state its own IQCs, which are those of its parent."""

    def state_iqcs(self, s):
        super().state_iqcs(s)


def subclasses(prefix, *mixins):
    names = "Parameter Periodic Polytope Delay Dynamics NormBounded Sector SlopeRestricted Gradient Saturation Deadzone"
    made = {name: type(prefix + name, (*mixins, getattr(iqc, name)), {}) for name in [*names.split(), "RateLimit"]}
    return {name: dataclass(frozen=True, repr=False)(cls) for name, cls in made.items()}


RESTATED, BARE = subclasses("Restated", Restating), subclasses("Bare")


@dataclass(frozen=True, repr=False)
class Coupled(RESTATED["Parameter"]):
    """Withdraws what its parent says about units."""

    diagonal = False
