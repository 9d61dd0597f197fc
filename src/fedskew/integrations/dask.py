"""Run an export's tasks on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from fedskew.core.errors import FedSkewError, missing_extra

try:
    from distributed import Client, KilledWorker
except ImportError as error:
    raise missing_extra("dask", "distributed") from error

__all__: list[str] = []

_PATIENCE = 30


@contextmanager
def cluster_workers(address: str) -> Iterator[tuple[Executor, int]]:
    """The cluster as an executor. Dask runs the tasks of a lost worker again, which does no harm."""
    try:
        client = Client(address, timeout=_PATIENCE / 3, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FedSkewError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, _PATIENCE)
        except TimeoutError:
            raise FedSkewError(
                f"The Dask scheduler at {address} has no workers. Start one: dask worker {address}"
            ) from None
        try:
            yield client.get_executor(pure=False), 4 * sum(client.nthreads().values())
        except KilledWorker as error:
            raise FedSkewError(
                f"Workers kept dying on one task, perhaps for lack of memory: {error}"
            ) from None
