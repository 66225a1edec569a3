"""Render one HTML page about a run, without scripts or external resources."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.utils.data import Subset

from vmt_fairseq.data.bpe import decode_sample
from vmt_fairseq.data.data_directory import load_bitext, validate_dictionary
from vmt_fairseq.data.language_set import Language
from vmt_fairseq.text.manifest import ModelManifest
from vmt_fairseq.training_log import parse_log

from .charts import Point, render_line_chart, render_pair_plot
from .model_directory import LOG_FILE

if TYPE_CHECKING:
    from .translator import Translator

type _Texts = Mapping[Language, Sequence[str]]  # aligned sentences

_PLOTTED_PAIR_COUNT, _TRANSLATED_PAIR_COUNT = 200, 8
_CURVES = {
    "Reconstruction, nats per token": ("tr", "ae", "mono", "imputed"),
    "KL to the prior, nats per sentence": ("kl_prior", "valid_kl_prior"),
    "Agreement KL, nats per sentence": ("kl_agree", "valid_kl_agree"),
    "KL weight": ("kl_weight",),
    "Contrastive agreement": ("contrastive", "valid_contrastive"),
    "ELBO, nats per token": ("elbo", "valid_elbo", "elbo_mono", "valid_elbo_mono"),
}
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em auto; max-width: 1040px; padding: 0 1em }
section { display: grid; gap: 1.5em;
  grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)) }
figure { margin: 0 } figcaption span { white-space: nowrap } svg text { font-size: 11px }
table { border-collapse: collapse; width: 100%; table-layout: fixed; margin-bottom: 1.5em }
td, th { border-top: 1px solid #ddd; padding: .3em .5em; text-align: start;
  overflow-wrap: anywhere }
"""


def render_report(translator: Translator, data_directory: Path | None) -> str:
    """Return the page. It shows sentences only from `data_directory`."""
    space, manifest = translator.latent_space, translator.directory.manifest
    assert isinstance(manifest, ModelManifest)
    curves = _read_curves(translator.directory.path / LOG_FILE)
    bleu_keys = [key for key in curves if key.startswith("valid_bleu_")]
    figures = [
        render_line_chart(title, {key: curves.get(key, []) for key in keys})
        for title, keys in {"Validation BLEU, greedy": bleu_keys, **_CURVES}.items()
    ]
    title = escape(f"Model for {' and '.join(manifest.languages)}")
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        f"<p>{escape(f'{manifest.architecture}, {manifest.updates} updates planned.')}</p>",
        f"<h2>Training, by update</h2><section>{''.join(figures)}</section>",
    ]
    if data_directory and (texts := _read_validation_pairs(translator, data_directory)):
        page.append(
            f"<h2>The latent, on {min(map(len, texts.values()))} validation pairs</h2><section>"
        )
        page += [_render_prior_kl(translator, texts), _render_projection(translator, texts)]
        page.append("</section><h2>Sample translations</h2>")
        for source, target in space.languages.directions:
            sentences = texts[source][:_TRANSLATED_PAIR_COUNT]
            translations = translator.translate(sentences, source.code, target.code)
            header = source.code, f"{target.code}, translation", f"{target.code}, reference"
            page.append(
                _render_table(header, zip(sentences, translations, texts[target], strict=False))
            )
    return "\n".join([*page, "</html>\n"])


def _read_curves(log_path: Path) -> dict[str, list[Point]]:
    """Return each metric by update. An entry that a resumed run logged again replaces the first."""
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    text = log_path.read_text("utf-8", "replace") if log_path.exists() else ""
    for entry in parse_log(text, "train_inner") + parse_log(text, "valid"):
        update = entry.get("num_updates") or entry["valid_num_updates"]
        for key, value in entry.items():
            # A term that a step does not have is logged as 0.
            if math.isfinite(value) and (value or "bleu" in key or key == "kl_weight"):
                curves[key][update] = value
    return {key: sorted(points.items()) for key, points in curves.items()}


def _read_validation_pairs(translator: Translator, data_directory: Path) -> _Texts:
    """Return evenly spaced validation pairs, without overlong ones."""
    space = translator.latent_space
    for language in space.languages:
        validate_dictionary(data_directory, language)
    sides = load_bitext(data_directory, "valid", space.languages.bitext_direction)
    lengths = np.max([dataset.sizes for dataset in sides.values()], axis=0)
    usable = np.flatnonzero(lengths < space.max_length).tolist()
    return {
        language: decode_sample(
            Subset(dataset, usable), translator.directory.path, language, _PLOTTED_PAIR_COUNT
        )
        for language, dataset in sides.items()
        if usable
    }


def _render_prior_kl(translator: Translator, texts: _Texts) -> str:
    space, series = translator.latent_space, {}
    if not space.bottleneck.is_stochastic:
        return ""
    for language, lines in texts.items():
        batches = space.compute_posteriors(
            translator.directory.tokenizer.encode(lines, language.code), language
        )
        kl = torch.cat([q.compute_prior_kl_by_dimension()[q.token_mask] for _, q in batches]).mean(
            0
        )
        series[language.code] = list(enumerate(sorted(kl.tolist(), reverse=True), 1))
    return render_line_chart("KL per dimension, in nats, sorted", series)


def _render_projection(translator: Translator, texts: _Texts) -> str:
    vectors = np.array([list(translator.embed(lines, each.code)) for each, lines in texts.items()])
    vectors -= vectors.mean((0, 1))
    components = np.linalg.svd(vectors.reshape(-1, vectors.shape[2]))[2][:2]
    sides = [
        [((x, y), line) for (x, y), line in zip((side @ components.T).tolist(), lines, strict=True)]
        for side, lines in zip(vectors, texts.values(), strict=True)
    ]
    labels = [language.code for language in texts]
    return render_pair_plot(
        "The first two principal components", labels, list(zip(*sides, strict=True))
    )


def _render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def render_row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} dir="auto">{escape(c)}</{tag}>' for c in cells) + "</tr>"

    return (
        f"<table>{render_row('th', header)}{''.join(render_row('td', row) for row in rows)}</table>"
    )
