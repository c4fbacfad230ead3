"""A result as a document of format 2: the problem, the question, the proof, and notes that are not checked."""

import warnings
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..kernel.arrays import Array
from ..kernel.check import Certificate, Claim, certify
from ..kernel.lemmas.base import Lemma
from ..kernel.lmi import Choices
from ..quantities import QUANTITIES, RATE, STABILITY, rate_in
from ..result import Result
from .codec import Codec, Json, field_values
from .format_1 import keep_independent
from .tags import conforms

FORMAT = "iqc_control proof"
VERSION = 2

_NOTES = {f.name: f.type for f in fields(Result) if f.name not in ("question", "loop", "certificate", "rejected")}
TIED = "shared names are one operator"
"""In a document without this entry, a name ties only parameters."""
_REJECTED = "The saved certificate fails the check, so the file was changed or its claim is false."


def written(result: Result) -> dict[str, Json]:
    """The document of a result. Raises `ValueError` unless its problem and its proof read back exactly."""
    time = None if result.certificate is None else result.certificate.claim.time
    problem, codec = Codec(time=time).encode(result.loop), Codec.about(result.loop)
    again = Codec.about(Codec().decode(problem))
    proof = None if result.certificate is None else _written_proof(result.certificate, codec)
    exact = Codec().encode(again.problem) == problem
    if proof is not None:
        claim, choices = again.decode(proof["theorem"]), again.decode(proof["lemmas"])
        _check_subject(claim, again.problem, result.question)
        exact = exact and again.encode((claim, choices)) == [proof["theorem"], proof["lemmas"]]
    if not exact:
        raise ValueError("this result cannot be saved: one of its objects is not rebuilt exactly from its fields")
    notes = {}
    for name in _NOTES:
        try:
            notes[name] = codec.encode(getattr(result, name))
        except TypeError as error:
            warnings.warn(f"the result is saved without its {name}, since {error}", RuntimeWarning, stacklevel=4)
    head = {"format": FORMAT, "version": VERSION, "names": TIED, "question": result.question}
    return {**head, "problem": problem, "proof": proof, "notes": notes}


def _written_proof(certificate: Certificate, codec: Codec) -> dict[str, Json]:
    if certificate.choices is None:
        raise ValueError("this certificate cannot be saved: it does not record its lemmas")
    try:
        weights = [
            {
                "lemma": lemma,
                "name": name,
                "kind": kind,
                "shape": list(shape),
                "values": certificate.values[at].tolist(),
            }
            for lemma, name, kind, shape, at in certificate.weights
        ]
    except ValueError:  # it was rejected, so nothing says what its numbers are
        weights = [{"values": codec.encode(tuple(certificate.values))}]
    return {
        "theorem": codec.encode(certificate.claim),
        "lemmas": codec.encode(certificate.choices),
        "weights": weights,
        "storages": codec.encode((certificate.P, *certificate.auxiliary)),
    }


def read(document: dict[str, Json]) -> Result:
    """The result in a document, certified only if the proof passes the check for its problem and its question."""
    match document:
        case {"question": str(question), "problem": dict(problem), "proof": dict() | None as proof}:
            if document.get("names") != TIED:
                keep_independent(problem)
            codec = Codec.about(Codec().decode(problem))
        case _:
            raise ValueError("it lacks its question, its problem or its proof")
    result: Result[Any, Any] = Result(question, codec.problem)
    if proof is not None:
        claim, choices, values, storages = _read_proof(proof, codec)
        _check_subject(claim, codec.problem, question)
        certificate = certify(claim, values, storages, choices)
        if certificate is None:
            (P, *auxiliary), none, time = storages, np.zeros((0, 0)), claim.time
            failed = Certificate(none, none, none, P, time.rho, time.decay, claim, values, tuple(auxiliary), choices)
            result = replace(result, certificate=failed, rejected=True, reason=_REJECTED)
        else:
            result = replace(result, certificate=certificate)
    repr(result)
    return _with_notes(result, document.get("notes"), codec)


def _read_proof(proof: dict[str, Json], codec: Codec) -> tuple[Claim, Choices, Array, tuple[Array, ...]]:
    claim, choices, storages = (codec.decode(proof.get(part)) for part in ("theorem", "lemmas", "storages"))
    if not (isinstance(claim, Claim) and conforms(choices, tuple[tuple[Lemma, ...], ...])):
        raise ValueError("the proof lacks its theorem or its lemmas")
    if not (storages and conforms(storages, tuple[Array, ...]) and all(P.dtype == float for P in storages)):
        raise ValueError("the proof's storages must be one or more real matrices")
    values = tuple(value for weight in proof["weights"] for value in codec.decode(weight["values"]))
    if not conforms(values, tuple[float, ...]):
        raise ValueError("the values of a weight must be real numbers")
    return claim, choices, np.array(values, float), storages


def _with_notes(result: Result, notes: Json, codec: Codec) -> Result:
    """With each note that can be read and shown. The others are named in `details`."""
    if not isinstance(notes, dict):
        return replace(result, details=(("not read", "the file's notes"),))
    unread = []
    for name, hint in _NOTES.items():
        if name not in notes or (result.rejected and name in ("reason", "details")):
            continue
        try:
            value = codec.decode(notes[name])
            noted = replace(result, **{name: value})
            if not conforms(value, hint):
                raise TypeError(name)
            repr(noted)
            result = noted
        except Exception:  # whatever is wrong with a note, the proof stands
            unread.append(name)
    lost = ("not read", f"the file's {', '.join(unread)}")
    return replace(result, details=(*result.details, lost)) if unread else result


def _check_subject(claim: Claim, problem: Any, question: str) -> None:
    """Raise unless a claim is about this problem, and its bound answers this question.

    A claim holds its problem in the field `loop`, or else each of the problem's fields under the same name.
    """
    held, own = field_values(claim), field_values(problem)
    about = held["loop"] is problem if "loop" in held else own and all(held.get(k) is v for k, v in own.items())
    if not about:
        raise ValueError("the certificate is about another loop than the result's")
    asked, time = QUANTITIES.get(question), claim.time
    if claim.bound is None or (asked is STABILITY and getattr(claim, "question", RATE.name) == RATE.name):
        answers = asked is STABILITY  # a proof of a rate also proves stability
    else:
        is_rate = time.weighted and claim.bound == (time.rho if time.discrete else time.decay)
        answers = question == getattr(claim, "question", question) and (asked is rate_in(time) or not is_rate)
    if not answers:
        raise ValueError("the certificate answers another question than the result's")
