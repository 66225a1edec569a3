"""On SIGINT or SIGTERM, stop all ranks after the same update and save a checkpoint."""

import logging
import signal
import threading
from collections.abc import Callable
from types import FrameType

from omegaconf import DictConfig
from torch import distributed

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_EXPIRED_HOURS = 1e-9  # a --stop-time-hours that has always passed

type _SignalHandler = Callable[[int, FrameType | None], object] | int | None


class TrainingInterrupted(SystemExit):
    """Raised after the checkpoint is saved. The exit status is that of the signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number


class InterruptHandler:
    """Records a stop signal. A second SIGINT raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._previous_handlers: dict[signal.Signals, _SignalHandler] = {}

    def install(self) -> None:
        """Handle the signals that are not ignored, and inherit one from an outer handler."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in _STOP_SIGNALS:
            if (previous := signal.getsignal(number)) != signal.SIG_IGN:
                self._previous_handlers[number] = signal.signal(number, self)
            if isinstance(previous, InterruptHandler):
                self.signal_number = previous.signal_number

    def uninstall(self) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        self.signal_number = self.signal_number or signal_number
        if signal_number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)


class GracefulStop:
    """Makes the training loop that runs with `cfg` save and exit after a signal to any rank."""

    def __init__(self, cfg: DictConfig) -> None:
        self._cfg, self._is_stopping = cfg, False
        self.handler = InterruptHandler()
        self.handler.install()

    def request_stop(self) -> None:
        """Call this on all ranks in the same update."""
        self._is_stopping = True
        self._cfg.optimization.stop_time_hours = _EXPIRED_HOURS
        # A scheduler kills the job soon after SIGTERM, and Fairseq would validate before it saves.
        self._cfg.dataset.disable_validation = True

    def exit_if_stopping(self) -> None:
        """Call this on all ranks after Fairseq has saved a checkpoint."""
        if not self._is_stopping:
            return
        if distributed.is_initialized():
            distributed.barrier()  # Launchers kill the saving rank as soon as another exits.
        logger.info("interrupted: the same command resumes from the checkpoint")
        raise TrainingInterrupted(self.handler.signal_number or signal.SIGTERM)
