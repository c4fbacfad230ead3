"""One question over a grid of design values."""

import inspect
import math
import numbers
import os
import pickle
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from concurrent.futures import CancelledError, Executor, Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any

import numpy as np

from .numerics.limits import within
from .numerics.statespace import Array
from .numerics.validation import executor_or_none
from .result import Result

MOST_POINTS = 1_000_000  # each keeps its outcome in memory

Index = tuple[int, ...]
MOST_SHOWN = 3  # failures that are printed


@dataclass(frozen=True)
class Failure:
    """Why a point has no outcome: the name of the exception, its message and its traceback.

    It is text, because an exception need not survive the way back from a worker.
    """

    kind: str
    message: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(type(error).__name__, str(error), "".join(traceback.format_exception(error)))

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


_INTERRUPTED = Failure("KeyboardInterrupt", "the sweep was interrupted before this point finished")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The outcomes of `sweep`. Each array has one dimension per axis, in the order of the keywords.

    `swept[i, j]` is one outcome, and iteration gives them all.

    Attributes
    ----------
    axes : dict of str to ndarray
        The values of each keyword.
    outcomes : ndarray of objects
        What the function returned; `None` where it failed.
    errors : dict of tuple to Failure
        Why a point has no outcome, by its index.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> swept = iqc.sweep(lambda a, b: a / b, a=[1, 2], b=[4, 0])
    >>> swept.bound.tolist()
    [[0.25, nan], [0.5, nan]]
    >>> swept.errors[0, 1].kind
    'ZeroDivisionError'
    """

    axes: dict[str, Array]
    outcomes: Array
    errors: dict[Index, Failure]

    @property
    def bound(self) -> Array:
        """Each result's proven bound, or the number that the function returned; NaN where there is none."""
        return self._each(lambda outcome: outcome.bound if isinstance(outcome, Result) else outcome)

    @property
    def attained(self) -> Array:
        """Each result's worst value found; NaN where there is none."""
        return self._each(lambda outcome: outcome.attained if isinstance(outcome, Result) else None)

    @property
    def certified(self) -> Array:
        """Whether each outcome is a certified result."""
        return self._each(lambda outcome: isinstance(outcome, Result) and outcome.certified).astype(bool)

    @property
    def interrupted(self) -> bool:
        """Whether an interrupt ended the sweep early."""
        return _INTERRUPTED in self.errors.values()

    def point(self, index: int | Index) -> dict[str, Any]:
        """The design values at an index of the arrays.

        Parameters
        ----------
        index : int or tuple of int
            One position for each keyword.

        Returns
        -------
        dict
            The value of each keyword.

        Raises
        ------
        IndexError
            If the index is not that of one point.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> iqc.sweep(lambda a, b: a * b, a=[1, 2], b=[3, 4]).point((0, 1))
        {'a': 1, 'b': 4}
        """
        positions = np.atleast_1d(index)
        if positions.shape != (len(self.axes),) or positions.dtype.kind not in "iu":
            raise IndexError(f"a point has one whole number for each of {list(self.axes)}, not {index!r}")
        return {name: axis.item(i) for (name, axis), i in zip(self.axes.items(), positions, strict=True)}

    def __getitem__(self, index: Any) -> Any:
        return self.outcomes[index]

    def __iter__(self) -> Iterator[Any]:
        """Every outcome, with the last keyword changing fastest."""
        return iter(self.outcomes.flat)

    def __len__(self) -> int:
        return self.outcomes.size

    def _each(self, pick: Callable[[object], object]) -> Array:
        values = (value if isinstance(value, numbers.Real) else math.nan for value in map(pick, self.outcomes.flat))
        return np.fromiter(values, float).reshape(self.outcomes.shape)

    def __repr__(self) -> str:
        axes = " x ".join(f"{len(axis)} {name}" for name, axis in self.axes.items())
        results = any(isinstance(outcome, Result) for outcome in self)
        count = f"{self.certified.sum()} of {len(self)} certified" if results else f"{len(self)} points"
        lines = [f"Sweep over {axes}: {count}, {len(self.errors)} failed"]
        lines += [f"  at {self.point(index)}: {failure}" for index, failure in islice(self.errors.items(), MOST_SHOWN)]
        return "\n".join(lines)


def sweep(function: Callable[..., object], executor: Executor | None = None, **grid: Iterable[object]) -> Sweep:
    """Call `function(name=value, ...)` at every combination of the keywords' values.

    A point that raises, or whose worker dies, is recorded in `errors`. An interrupt ends the sweep and returns the
    points that had finished. A progress bar shows on a terminal and in a notebook.

    Parameters
    ----------
    function : callable
        It takes the keywords, and usually returns a `Result`. A lambda or a closure travels to other processes too.
    executor : concurrent.futures.Executor, optional
        Where the points run, such as a process pool or Dask's `client.get_executor(pure=False)`. It is left running.
        By default they run in turn.
    **grid : iterable
        The values of each keyword.

    Returns
    -------
    Sweep
        The outcomes, with one dimension for each keyword.

    Raises
    ------
    TypeError
        If the function does not take these keywords, or a keyword's values are not a sequence.
    ValueError
        If the grid is empty, or has more than a million points.

    Examples
    --------
    >>> import control as ct, iqc_control as iqc
    >>> def stable(gain):
    ...     return iqc.Feedback(ct.tf([gain], [1, 3, 3, 1]), iqc.Parameter(0, 1), sign=-1).analyze()
    >>> iqc.sweep(stable, gain=[1, 7, 9]).certified.tolist()
    [True, True, False]
    """
    from tqdm.auto import tqdm

    if not grid:
        raise ValueError("sweep needs at least one keyword with its values, such as gain=[1, 2, 3]")
    executor_or_none(executor)
    if not callable(function):
        raise TypeError(f"the first argument must be a function of {list(grid)}, not {type(function).__name__}")
    if inspect.isfunction(function):
        try:
            inspect.signature(function, follow_wrapped=False).bind(**grid)
        except TypeError as error:
            raise TypeError(f"{function.__name__} cannot be called with the keywords {list(grid)}: {error}") from None
    axes = {name: _axis(name, values) for name, values in grid.items()}
    shape = tuple(map(len, axes.values()))
    within("points in a sweep", math.prod(shape), MOST_POINTS)
    swept = Sweep(axes, np.full(shape, None), {})
    tasks = ((index, partial(_evaluate, function, swept.point(index))) for index in np.ndindex(shape))
    finished: dict[Index, object] = {}
    steps = _in_turn(tasks, finished) if executor is None else _in_parallel(tasks, finished, executor)
    hidden = False if "ipykernel" in sys.modules else None  # None leaves it to whether there is a terminal
    try:
        with closing(steps), tqdm(total=math.prod(shape), unit="point", leave=False, disable=hidden) as bar:
            for _ in steps:
                bar.update()
    except KeyboardInterrupt:
        pass
    for index in np.ndindex(shape):
        outcome = finished.get(index, _INTERRUPTED)
        if isinstance(outcome, Failure):
            swept.errors[index] = outcome
        else:
            swept.outcomes[index] = outcome
    return swept


def _axis(name: str, values: Iterable[object]) -> Array:
    """An array of numbers if the values are all of one such type, and of the objects themselves otherwise."""
    if isinstance(values, Mapping):
        raise TypeError(f"{name} must be a list of values, not a dict; give its .values(), or [the dict] as one value")
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise TypeError(
            f"{name} must be a list of values, not {values!r}; a fixed value is written {name}=[{values!r}]"
        )
    within("points in a sweep", len(values) if isinstance(values, Sized) else 0, MOST_POINTS)
    listed = list(islice(values, MOST_POINTS + 1))
    if not listed:
        raise ValueError(f"{name} has no values")
    if len(set(map(type, listed))) == 1 and isinstance(listed[0], numbers.Real):
        return np.array(listed)
    return np.fromiter(listed, object)


def _evaluate(function: Callable[..., object], point: dict[str, object]) -> object:
    """The outcome at one point, or its `Failure`."""
    try:
        return function(**point)
    except (Exception, SystemExit) as error:
        return Failure.of(error)


_LIMITING: dict[int, threading.Lock] = {}  # by process, since a forked worker must not inherit a held lock


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The limit holds for the whole process, so only one thread at a time sets it and restores what it found."""
    from threadpoolctl import threadpool_limits

    lock = _LIMITING.setdefault(os.getpid(), threading.Lock())
    if not lock.acquire(blocking=False):
        yield
        return
    try:
        with threadpool_limits(1):
            yield
    finally:
        lock.release()


@dataclass(frozen=True)
class _Pickled:
    """Contents that reach another process by cloudpickle, which takes lambdas and python-control's systems."""

    contents: Any

    def __reduce__(self) -> tuple[object, ...]:
        import cloudpickle  # type: ignore[import-untyped, unused-ignore]

        return _unpacked, (cloudpickle.dumps(self.contents),)


def _unpacked(data: bytes) -> _Pickled:
    return _Pickled(pickle.loads(data))


def _run(task: _Pickled, token: str) -> _Pickled:
    """The token makes each call differ from all others, because Dask runs equal calls only once."""
    with _one_blas_thread():
        return _Pickled(task.contents())


Tasks = Iterable[tuple[Index, Callable[[], object]]]


def _in_turn(tasks: Tasks, finished: dict[Index, object]) -> Generator[None, None, None]:
    for index, task in tasks:
        finished[index] = task()
        yield


def _in_parallel(tasks: Tasks, finished: dict[Index, object], executor: Executor) -> Generator[None, None, None]:
    """Workers get one BLAS thread each, or they would fight over the cores. Threads share the caller's setting."""
    futures: dict[Future[_Pickled], Index] = {}

    def collect(future: Future[_Pickled]) -> None:
        error = CancelledError("the executor cancelled this point") if future.cancelled() else future.exception()
        if isinstance(error, KeyboardInterrupt):
            raise error
        finished[futures[future]] = future.result().contents if error is None else Failure.of(error)

    with _one_blas_thread():
        try:
            for index, task in tasks:
                try:
                    futures[executor.submit(_run, _Pickled(task), uuid.uuid4().hex)] = index
                except Exception as error:
                    finished[index] = Failure.of(error)
                    yield
            done: SimpleQueue[Future[_Pickled]] = SimpleQueue()
            for future in futures:
                future.add_done_callback(done.put)  # unlike as_completed, this also reports a cancelled future
            for _ in futures:
                collect(done.get())
                yield
        finally:
            for future in reversed(futures):
                future.cancel()
            for future in futures:
                if future.done() and not future.cancelled():
                    with suppress(KeyboardInterrupt):
                        collect(future)
