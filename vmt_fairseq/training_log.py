"""Parse the metrics that Fairseq logs with `--log-format json`."""

import json
from collections.abc import Mapping

LOG_FORMAT = "%(asctime)s | %(levelname)s | %(name)s | %(message)s"

type Metrics = dict[str, float]


def parse_metrics(message: str) -> Metrics | None:
    """Return the metrics of one log message, or None if it is another message or truncated."""
    if not message.startswith("{"):
        return None
    try:
        return {key: float(value) for key, value in json.loads(message).items()}
    except ValueError, TypeError:
        return None


def parse_log(text: str, tag: str) -> list[Metrics]:
    """Return the metrics logged under `tag`: "train_inner", "train" (by epoch) or "valid"."""
    records = (line.split(" | ", 3) for line in text.splitlines())
    messages = (fields[3] for fields in records if len(fields) == 4 and fields[2] == tag)
    return list(filter(None, map(parse_metrics, messages)))


def format_bleu_scores(metrics: Mapping[str, float]) -> str:
    """Return the BLEU of each direction, as in "de_en 33.6, en_de 31.2"."""
    scores = (item for item in metrics.items() if item[0].startswith("bleu_"))
    return ", ".join(f"{name.removeprefix('bleu_')} {score:g}" for name, score in scores)
