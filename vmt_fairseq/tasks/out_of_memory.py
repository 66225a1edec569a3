"""End a run whose batches do not fit in memory, which Fairseq would retry forever."""

from collections.abc import Iterator
from contextlib import contextmanager

from vmt_fairseq.errors import Refusal

_MAX_CONSECUTIVE_FAILURES = 5


def is_out_of_memory(error: RuntimeError) -> bool:
    return "out of memory" in str(error) or "can't allocate memory" in str(error)


def create_out_of_memory_error(activity: str) -> Refusal:
    return Refusal(
        f"out of memory while {activity}. Lower --max-tokens, and raise --update-freq to keep the "
        "tokens per update, or use a smaller --arch."
    )


class OutOfMemoryGuard:
    """Lets Fairseq skip an occasional batch that is too large for a GPU, but not every batch."""

    def __init__(self) -> None:
        self._failure_count, self._last_update = 0, -1

    @contextmanager
    def guard_step(self, update: int) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            # With several ranks the update count advances even if one of them fails every time.
            is_consecutive = update - self._last_update <= 1
            self._failure_count, self._last_update = (
                is_consecutive * self._failure_count + 1,
                update,
            )
            # Fairseq recovers only from a GPU's error.
            if self._failure_count >= _MAX_CONSECUTIVE_FAILURES or "out of memory" not in str(
                error
            ):
                raise create_out_of_memory_error(f"training, at update {update}") from None
            raise
