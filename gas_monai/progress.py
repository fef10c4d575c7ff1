"""Progress of whole-slide work: a bar in a terminal, or a listener that may pause or stop it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

# Called with the tiles done and their total. It may block, or raise to stop the work.
PROGRESS_LISTENER: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress_listener", default=None)


@contextmanager
def progress_bar(name: str, tiles: int) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with each number of tiles done. The bar appears only for work that lasts."""
    if (listener := PROGRESS_LISTENER.get()) is None:
        with tqdm(total=tiles, desc=name[:40], unit="tile", delay=1, leave=False, mininterval=0.5) as bar:
            yield bar.update
        return
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        listener(done, tiles)

    yield advance
