"""Writing a result to one file, and reading it back through the check."""

import errno
import json
import os
import stat
import uuid
from pathlib import Path

import numpy as np

from ..numerics.limits import within
from ..result import Result
from .codec import Json, Unknown
from .document import FORMAT, VERSION, read, written
from .format_1 import upgraded

LARGEST_FILE, MOST_ITEMS = 2**30, 1.2e7
"""Reading takes three times the bytes, and up to 70 more for each number, list or object."""

_OPENING = json.dumps({"format": FORMAT})[:-1].encode()


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a result to a file. The file is either complete or, after any failure, as it was before."""
    _check_path(path)
    content = json.dumps(written(result), allow_nan=False).encode()
    within("bytes in a saved proof", len(content), LARGEST_FILE)
    _count_items(content)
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
    """Read a result that `Result.save` wrote, and run the check on its certificate.

    No solver is called, and no code from the file is run.

    Parameters
    ----------
    path : str or path-like
        A file that this or an earlier release saved.

    Returns
    -------
    Result
        It is `certified` only if the certificate proves its claim for the loop in the file, and `rejected` if the
        certificate fails. `attained`, `witness`, `reason` and `details` are as they were saved, and are not checked.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another kind or of a newer format, or if it needs a block of yours that
        is not defined.
    OSError
        If the file cannot be read.

    Examples
    --------
    >>> import tempfile
    >>> import control as ct
    >>> import iqc_control as iqc
    >>> result = iqc.Feedback(ct.tf([1], [1, 3, 3, 1]), iqc.Parameter(1, 3), sign=-1).margin()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/margin.json")
    ...     proof = iqc.load(f"{folder}/margin.json")
    >>> proof.certified, proof.bound == result.bound
    (True, True)
    """
    _check_path(path)
    where = repr(os.fspath(path))
    document = _parsed(Path(path), where)
    try:
        with np.errstate(all="ignore"):
            return read(upgraded(document) if document["version"] == 1 else document)
    except Unknown as error:
        raise ValueError(f"{where} needs {error}") from None
    except Exception as error:  # constructors and claims are met here with data that no caller would give them
        raise ValueError(f"{where} is damaged: {error}") from error


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a file, as a str or a Path, not {type(path).__name__}")


def _count_items(content: bytes) -> None:
    within("numbers and lists in a saved proof", sum(map(content.count, b",[{")), MOST_ITEMS)


def _parsed(path: Path, where: str) -> dict[str, Json]:
    status = path.stat()
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):  # opening a pipe would wait for ever
        raise ValueError(f"{where} is not a regular file")
    within("bytes in a saved proof", status.st_size, LARGEST_FILE)
    with path.open("rb") as file:
        content = file.read(status.st_size)
    _count_items(content)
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
        case {"format": name, "version": int(version)} if name == FORMAT and version >= 1:
            return document
        case {"format": name} if name == FORMAT:
            raise ValueError(f"{where} is damaged: it lacks a valid version")
    raise ValueError(f"{where} is not a proof saved by iqc_control")
