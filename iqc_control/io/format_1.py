"""The upgrade of a document of format 1, which release 0.1.0 wrote, to format 2.

Format 1 named classes, and left it to the blocks to pick their lemmas again on loading. Nothing here needs trust,
because the output is read and checked as any other document is. Nothing here follows later changes either: the names
are those of release 0.1.0, and so are the choices in `format_1_lemmas`.
"""

from collections import Counter
from typing import Any

import numpy as np

from ..blocks.parameter import Parameter
from ..kernel.sets.base import is_ours
from .codec import Codec, Json
from .format_1_lemmas import choices_for
from .inherited import parents
from .tags import users_classes

TAGS = {
    "Feedback": "problem.feedback/1",
    "JumpSystem": "problem.jump_system/1",
    "FiniteSum": "problem.finite_sum/1",
    "Cyclic": "problem.cyclic/1",
    "Stochastic": "problem.stochastic/1",
    "Modes": "modes/1",
    "Table": "table/1",
    "Terms": "terms/1",
    "Sampling": "sampling/1",
    "Update": "update/1",
    "Realization": "state_space/1",
    "Multiplier": "multiplier/1",
    "Constraint": "set.constraint/1",
    "Deadzone": "set.deadzone/1",
    "Delay": "set.delay/1",
    "Deviation": "set.deviation/1",
    "Dynamics": "set.dynamics/1",
    "Gradient": "set.gradient/1",
    "NormBounded": "set.norm_bounded/1",
    "Parameter": "set.parameter/1",
    "Periodic": "set.periodic/1",
    "Polytope": "set.polytope/1",
    "RateLimit": "set.rate_limit/1",
    "Saturation": "set.saturation/1",
    "Sector": "set.sector/1",
    "SlopeRestricted": "set.slope_restricted/1",
    "LoopClaim": "stability/1",
    "PassiveClaim": "passivity/1",
    "BoxesClaim": "boxes/1",
    "Impulses": "impulses/1",
    "Peak": "peak/1",
    "LocalClaim": "regional/1",
    "Everywhere": "everywhere/1",
    "JumpClaim": "jump/1",
    "TableClaim": "finite_sum/1",
    "CyclicClaim": "cyclic/1",
    "SampledClaim": "sgd/1",
    "Time": "time/1",
    "Basis": "basis/1",
    "Scaling": "coordinates/1",
    "Witness": "witness.members/1",
    "Excursion": "witness.excursion/1",
    "Example": "witness.example/1",
    "Schedule": "member.schedule/1",
    "PiecewiseLinear": "member.piecewise_linear/1",
    "Rotated": "member.rotated/1",
}
"""The tag of each class that format 1 named. Any other name is a user's block or claim."""

_FLAGS = ("odd", "repeated", "varying", "rounds_down", "anticausal", "ramp")  # format 1 let them be integers
_NOTES = ("attained", "witness", "reason", "details")


def upgraded(old: dict[str, Json]) -> dict[str, Json]:
    """The document of format 2 with the same problem, claim and numbers."""
    match old:
        case {"loop": dict(loop), "result": {"class": "Result", "fields": {"loop": {"ref": "loop"}} as result}}:
            problem = _tagged(loop)
        case _:
            raise ValueError("it lacks its loop, or a result for that loop")
    blocks, certificate = problem.get("modes", problem).get("delta", []), result.get("certificate")
    keep_independent(problem)
    _keep_inherited(blocks, None if certificate is None else certificate["fields"]["claim"]["class"])
    return {
        "question": result.get("question"),
        "problem": problem,
        "proof": None if certificate is None else _proof(certificate["fields"], problem),
        "notes": {name: _tagged(result[name]) for name in _NOTES if name in result},
    }


def _proof(certificate: dict[str, Json], problem: Json) -> dict[str, Json]:
    """The arrays A, B and Q are left out, since the check rebuilds them."""
    codec, theorem = Codec.about(Codec().decode(problem)), _tagged(certificate["claim"])
    if theorem.get("tag") == "boxes/1" and theorem.get("question") == "peak":
        theorem["opaque"] = [k for k, block in enumerate(codec.problem.blocks) if not is_ours(type(block))]
    values, storages = codec.decode(certificate["values"]), [certificate["P"], *certificate["auxiliary"]]
    if any(map(np.iscomplexobj, (values, *(matrices := codec.decode(storages))))):
        raise ValueError("the certificate's numbers must be real")
    choices = choices_for(codec.decode(theorem), values, matrices)
    weights = [{"values": codec.encode(tuple(values))}]
    return {"theorem": theorem, "lemmas": codec.encode(choices), "weights": weights, "storages": storages}


def _tagged(data: Json) -> Json:
    """A value with tags in place of the toolbox's class names."""
    match data:
        case list():
            return [_tagged(item) for item in data]
        case "w = +Δ(v), sign = +1" | "w = -Δ(v), sign = -1":  # a row of `details`, which cp1252 could not print
            return data.replace("Δ", "Delta")
        case {"ref": str(name)} if name.partition(".")[0] == "loop":
            return {"ref": "problem" + name.removeprefix("loop")}
        case {"class": str(name), "fields": dict(fields)}:
            fields = {field: _tagged(value) for field, value in fields.items()}
            if name not in TAGS:
                return {"class": name, "fields": fields}
            flags = {field: bool(fields[field]) for field in _FLAGS if isinstance(fields.get(field), int)}
            return {**fields, **flags, "tag": TAGS[name]}
    return data


def keep_independent(problem: Json) -> None:
    """Number the independent blocks that share a name, as a witness did: "f" becomes "f #1" and "f #2".

    In format 1 a name tied only parameters, and only those of one class.
    """
    blocks = problem.get("modes", problem).get("delta", [])
    groups: dict[tuple[str, Any], list[int]] = {}
    for position, block in enumerate(blocks):
        if name := _named_parts(block)[-1].get("name"):
            own = users_classes().get(block.get("class"), object)
            tied = block.get("tag") in ("set.parameter/1", "set.deviation/1") or issubclass(own, Parameter)
            groups.setdefault((name, block.get("tag") or own if tied else position), []).append(position)
    uses = Counter(name for name, _ in groups)
    for (name, _), positions in groups.items():
        if uses[name] > 1:
            while (name := f"{name} #{positions[0] + 1}") in uses:
                pass
            for position in positions:
                for part in _named_parts(blocks[position]):
                    part["name"] = name


def _keep_inherited(blocks: list[Json], claim: str | None) -> None:
    """Name what a user's subclass inherited in format 1, and no longer does, where the problem or its claim uses it."""
    names = Counter(_named_parts(entry)[-1].get("name") for entry in blocks)
    for entry in blocks:
        deviation = entry.get("tag") == "set.deviation/1"
        own = entry["parameter"] if deviation else entry
        if "class" not in own:
            continue
        block = Codec().decode(own)
        then, now = parents(block, "facts"), block.facts
        tied = bool(block.name) and names[block.name] > 1
        norm = deviation and claim in ("BoxesClaim", "Impulses", "Peak")  # a deviation counted as the toolbox's own
        used = {
            "tied": tied and not now.tied,
            "diagonal": (tied or block.nv > 1) and parents(block, "diagonal") and not block.diagonal,
            "memoryless": (norm or claim == "JumpClaim") and then.memoryless and not now.memoryless,
            "sector": claim == "PassiveClaim" and then.sector is not None and now.sector is None,
            "linear": norm and not now.linear,
            "time_invariant": norm and then.time_invariant and not now.time_invariant,
            "no device": now.device is not None and claim in ("BoxesClaim", "Impulses", "Peak", "LocalClaim"),
        }
        own["inherits"] = [name for name, needed in used.items() if needed]


def _named_parts(block: Json) -> list[Json]:
    """The entries that hold a block's name. The last one decides."""
    return [block, block["parameter"]] if block.get("tag") == "set.deviation/1" else [block.get("fields", block)]
