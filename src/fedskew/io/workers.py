"""Run tasks on threads or on a cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from fedskew.core.text import IN_SHELL

Task = TypeVar("Task")
Done = TypeVar("Done")


@dataclass(frozen=True)
class Workers:
    """An executor, and how many tasks to keep it busy with. `check` fails if it can no longer run any."""

    executor: Executor
    window: int
    check: Callable[[], object] = lambda: None

    def run(self, work: Callable[[Task], Done], tasks: Iterable[Task]) -> Iterator[tuple[Task, Done]]:
        """Each task with its outcome, in order, with at most `window` tasks under way."""
        pending: deque[tuple[Task, Future[Done]]] = deque()

        def first() -> tuple[Task, Done]:
            while not wait([pending[0][1]], timeout=1).done and not pending[0][1].cancelled():
                self.check()
            return pending[0][0], pending.popleft()[1].result()

        try:
            for task in tasks:
                pending.append((task, self.executor.submit(_worded_for, IN_SHELL.get(), work, task)))
                if len(pending) >= self.window:
                    yield first()
            while pending:
                yield first()
        finally:
            for _, future in pending:
                future.cancel()


def _worded_for(in_shell: bool, work: Callable[[Task], Done], task: Task) -> Done:
    """Run a task with the wording of whoever asked for it, which another thread or process does not know."""
    IN_SHELL.set(in_shell)
    return work(task)


@contextmanager
def local_workers() -> Iterator[Workers]:
    """A few threads. More would need more memory than they save time."""
    threads = min(os.cpu_count() or 1, 3)
    executor = ThreadPoolExecutor(threads)
    try:
        yield Workers(executor, threads + 1)
    finally:
        executor.shutdown(cancel_futures=True)
