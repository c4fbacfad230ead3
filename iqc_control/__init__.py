"""Checked robustness analysis with integral quadratic constraints."""

import importlib
from typing import Any

_HOMES = {
    "Basis": "basis",
    "Block": "blocks.base",
    "Certificate": "certificate",
    "Constraint": "blocks.constraint",
    "Deadzone": "blocks.devices",
    "Delay": "blocks.delay",
    "Dynamics": "blocks.norms",
    "Feedback": "analysis.feedback",
    "Gradient": "blocks.nonlinear",
    "JumpSystem": "algorithms.jump",
    "Multiplier": "multiplier",
    "NormBounded": "blocks.norms",
    "Parameter": "blocks.parameter",
    "Periodic": "blocks.periodic",
    "PiecewiseLinear": "blocks.members",
    "Polytope": "blocks.polytope",
    "RateLimit": "blocks.devices",
    "Result": "result",
    "Saturation": "blocks.devices",
    "Schedule": "blocks.members",
    "Sector": "blocks.nonlinear",
    "SlopeRestricted": "blocks.nonlinear",
    "Witness": "analysis.witness",
    "interconnect": "modelling.interconnect",
    "load": "storage",
    "ss": "modelling.uncertain",
    "sweep": "sweeps",
    "tf": "modelling.uncertain",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name in ("algorithms", "plots"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(name)
