# SPDX-License-Identifier: MIT
"""Long calls into the library, on threads of their own so that the main one answers Ctrl-C."""

import threading
from collections.abc import Callable, Collection
from typing import Any

from cumoor import _abi, _tag

# A signal that lands on another thread does not end the main one's wait.
_WAKE_SECONDS = 0.1


class Job:
    """Runs `work`, which hands `progress` to the library or looks at `cancelled`.

    The job holds `work` until it ends, and with it the memory that the library was given. The
    interpreter waits for it before exiting.
    """

    def __init__(self, work: Callable[["Job"], None], *, background: bool = True) -> None:
        self.cancelled = cancelled = threading.Event()
        self.progress: Any = _abi.Progress()  # on the main thread, a callback would swallow Ctrl-C
        if background:
            self.progress = _abi.Progress(lambda done, total, data: not cancelled.is_set())
        self._work: Callable[[Job], None] | None = work
        self._background = background
        self._ended = threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(
            target=_tag.as_caller(self._run), name="cumoor", daemon=False
        )

    def start(self) -> "Job":
        if self._background:
            try:
                self._thread.start()
                return self
            except RuntimeError:  # at exit, no more threads start
                pass
        self._run()
        return self

    def _run(self) -> None:
        work, self._work = self._work, None
        try:
            if work:
                work(self)
        except BaseException as error:
            self._error = error
        finally:
            del work
            self._ended.set()

    def done(self, timeout: float = 0) -> bool:
        return self._ended.wait(timeout)

    def join(self) -> None:
        while not self.done(_WAKE_SECONDS):
            pass

    def result(self) -> None:
        """Wait, and raise what the work raised. The job then forgets that, and its frames."""
        self.join()
        try:
            if self._error:
                raise self._error
        finally:
            self._error = None


def stop(jobs: Collection[Job]) -> None:
    """Cancel `jobs`, wait until nothing more is written, and discard their errors."""
    # A garbage collection may get here on a job's own thread.
    own = threading.current_thread()
    started = [job for job in jobs if job._thread.ident is not None and job._thread is not own]
    for job in jobs:
        job.cancelled.set()
    for job in started:
        job.join()
        job._error = None


def run(work: Callable[[Job], None], streams: Collection[int] = ()) -> None:
    """Do `work`, which uses `streams`, now. Python runs signal handlers only on the main thread.

    On another thread, the per-thread stream would be another stream.
    """
    on_main = threading.current_thread() is threading.main_thread()
    job = Job(work, background=on_main and _abi.PER_THREAD_STREAM not in streams)
    try:
        job.start().result()
    except BaseException:
        stop([job])
        raise
