"""Send Fairseq's log to `train.log`, and show a progress bar instead."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from tqdm import tqdm

from vmt_fairseq.errors import Refusal
from vmt_fairseq.training_log import LOG_FORMAT, format_bleu_scores, parse_metrics

from .redaction import redact_config


@contextlib.contextmanager
def redirect_logging(
    path: Path, placeholders: Mapping[str, str], total_updates: int
) -> Iterator[None]:
    """Replace the root logger's handlers. In the file, `placeholders` replace their keys."""
    root = logging.getLogger()
    previous_handlers, previous_level = root.handlers, root.level
    root.handlers = [_LogFileHandler(path, placeholders), _ProgressHandler(total_updates)]
    root.setLevel(logging.INFO)
    try:
        yield
    finally:
        handlers, root.handlers = root.handlers, previous_handlers
        root.setLevel(previous_level)
        for handler in handlers:
            with contextlib.suppress(OSError):  # `handleError` has reported a full disk.
                handler.close()


class _LogFileHandler(logging.FileHandler):
    def __init__(self, path: Path, placeholders: Mapping[str, str]) -> None:
        super().__init__(path, encoding="utf-8", errors="backslashreplace")
        self.setFormatter(logging.Formatter(LOG_FORMAT))
        # Longer paths first, as one may be a prefix of another.
        self._placeholders = sorted(placeholders.items(), key=lambda item: -len(item[0]))

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.msg, DictConfig):
            record.msg = redact_config(OmegaConf.to_container(record.msg, enum_to_str=True))
        line = super().format(record)
        for path, placeholder in self._placeholders:
            line = line.replace(path, placeholder)
        return line

    def handleError(self, record: logging.LogRecord) -> None:
        if isinstance(error := sys.exception(), OSError):
            raise Refusal(
                f"cannot write {self.baseFilename}: {error.strerror}. Free some space; the same "
                "command resumes from the last checkpoint."
            ) from None
        super().handleError(record)


class _ProgressHandler(logging.Handler):
    def __init__(self, total_updates: int) -> None:
        super().__init__()
        interval = 0.1 if sys.stderr.isatty() else 30  # seconds
        self._bar = tqdm(
            desc="training", total=total_updates, unit=" updates", mininterval=interval
        )

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            self._bar.write(f"warning: {message}", sys.stderr)
        elif record.name == "train_inner" and (metrics := parse_metrics(message)):
            self._bar.set_postfix_str(f"translation loss {metrics['tr']:.2f}", refresh=False)
            self._bar.update(int(metrics["num_updates"]) - self._bar.n)
        elif record.name == "valid" and (metrics := parse_metrics(message)):
            scores = format_bleu_scores({k.removeprefix("valid_"): v for k, v in metrics.items()})
            update = int(metrics["valid_num_updates"])
            self._bar.write(f"update {update}: validation BLEU {scores}", sys.stderr)

    def close(self) -> None:
        self._bar.close()
        super().close()
