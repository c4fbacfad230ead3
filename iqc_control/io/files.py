"""Writing a result to one file, and reading it back through the check."""

import errno
import json
import os
import stat
import uuid
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..kernel.check import Claim
from ..numerics.limits import within
from ..result import Result
from .classes import known_classes
from .codec import Codec, UnknownClass

FORMAT = "iqc_control proof"
VERSION = 1
LARGEST_FILE = 2**30

_OPENING = json.dumps({"format": FORMAT})[:-1].encode()
_REJECTED = "The saved certificate fails the check, so the file was changed or its claim is false."


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a result to a file. The file is either complete or, after any failure, as it was before."""
    classes = known_classes()
    document = _document(result, classes)
    if _document(_result(document, classes), classes) != document:
        raise ValueError("this result cannot be saved: one of its objects is not rebuilt exactly from its fields")
    content = json.dumps(document, allow_nan=False).encode()
    within("bytes in a saved proof", len(content), LARGEST_FILE)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        mode = _mode(target, path)
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as file:
            if mode is not None:
                partial.chmod(mode)  # whatever the umask
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _mode(target: Path, path: str | os.PathLike[str]) -> int | None:
    """The permissions of the file that a save replaces, or `None` if there is none."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(mode):
        raise ValueError(f"{os.fspath(path)!r} is not a regular file, so a proof does not replace it")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return stat.S_IMODE(mode)


def load(path: str | os.PathLike[str]) -> Result:
    """Read a result that `Result.save` wrote, and run the check on its certificate. No solver is called.

    The result is `certified` only if the certificate proves its claim for the loop in the file. A file that is
    truncated, damaged, of another kind or of a newer format raises `ValueError`. Reading runs no code from the file.
    """
    where = repr(os.fspath(path))
    document, classes = _parsed(Path(path), where), known_classes()
    try:
        with np.errstate(all="ignore"):
            result = replace(_result(document, classes), rejected=False)
            if result.certificate is not None and not result.certificate.verify():
                result = replace(result, rejected=True, reason=_REJECTED, details=())
            repr(result)
    except UnknownClass as error:
        raise ValueError(
            f"{where} needs the class {str(error)[:60]!r}. If that is a block or claim of yours, define or import it "
            "first; otherwise the file is damaged or from a newer release of iqc_control"
        ) from None
    except Exception as error:  # constructors and claims are met here with data that no caller would give them
        raise ValueError(f"{where} is damaged: {error}") from error
    return result


def _parsed(path: Path, where: str) -> dict[str, Any]:
    size = path.stat().st_size
    within("bytes in a saved proof", size, LARGEST_FILE)
    with path.open("rb") as file:
        content = file.read(size)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        if _OPENING.startswith(content) or FORMAT.encode() in content[:100]:
            raise ValueError(f"{where} is truncated or damaged: it is not a complete JSON document") from None
        document = None
    match document:
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise ValueError(
                f"{where} has the newer format {version}, and this release reads up to {VERSION}: upgrade iqc_control"
            )
        case {"format": name, "version": version, "loop": _, "result": _} if (name, version) == (FORMAT, VERSION):
            return document
        case {"format": name} if name == FORMAT:
            raise ValueError(f"{where} is damaged: it lacks a valid version, its loop or its result")
    raise ValueError(f"{where} is not a proof saved by iqc_control")


def _document(result: Result, classes: dict[str, Any]) -> dict[str, Any]:
    loop = Codec(classes, {}).encode(result.loop)
    return {"format": FORMAT, "version": VERSION, "loop": loop, "result": _codec(result.loop, classes).encode(result)}


def _result(document: dict[str, Any], classes: dict[str, Any]) -> Result:
    """The result in a document, if its certificate is about the loop and the question that it shows."""
    loop = Codec(classes, {}).decode(document["loop"])
    result = _codec(loop, classes).decode(document["result"])
    if not isinstance(result, Result) or result.loop is not loop:
        raise ValueError("there is no result for the loop")
    if result.certificate is not None:
        claim = result.certificate.claim
        if not _is_about(claim, loop):
            raise ValueError("the certificate is about another loop than the result's")
        if not _answers(claim, result.question):
            raise ValueError("the certificate answers another question than the result's")
    return result


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_dataclass(value) else {}


def _codec(loop: Any, classes: dict[str, Any]) -> Codec:
    """The loop and its fields are stored once, and referred to everywhere else."""
    return Codec(classes, {"loop": loop, **{f"loop.{name}": value for name, value in _fields(loop).items()}})


def _is_about(claim: Claim, loop: Any) -> bool:
    """A claim holds its loop in the field `loop`, or else each of the loop's fields under the same name."""
    held, own = _fields(claim), _fields(loop)
    if "loop" in held:
        return held["loop"] is loop
    return bool(own) and all(held.get(name) is value for name, value in own.items())


def _answers(claim: Claim, question: str) -> bool:
    """Whether the claim's bound is an answer to this question."""
    if claim.bound is None or (question == "stability" and getattr(claim, "question", "rate") == "rate"):
        return question == "stability"
    name, rate = ("rate", claim.time.rho) if claim.time.discrete else ("decay rate", claim.time.decay)
    is_rate = claim.time.weighted and claim.bound == rate
    return question == getattr(claim, "question", question) and (question == name or not is_rate)
