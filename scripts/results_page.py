"""Render the tables and plots of docs/results.md from results.json and comparisons.json.

In the page, `<!-- runs: PATTERN -->` precedes the table of the runs whose names match PATTERN, and
`<!-- comparisons -->` precedes the table of the results of scripts/compare.py.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from corpora import ROOT
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from run_records import Record, load_records

DOCS_DIRECTORY = ROOT / "docs"
_TABLE = re.compile(r"(?P<marker><!-- (?:runs: (?P<pattern>.*)|comparisons) -->\n\n)(?:\|.*\n)*")


class Run(NamedTuple):
    name: str
    record: Record

    @property
    def arguments(self) -> str:
        return self.record["arguments"]

    @property
    def system(self) -> str:
        return self.arguments.split()[0]

    @property
    def corpus(self) -> str:
        return self.arguments.split()[1]

    def get_scores(self, split: str, metric: str = "bleu") -> list[float]:
        return [value[metric] for key, value in self.record.items() if key.startswith(split)]


def load_runs() -> dict[str, Run]:
    records = load_records(DOCS_DIRECTORY / "results.json")
    return {name: Run(name, record) for name, record in records.items()}


def select_runs(pattern: str, runs: Iterable[Run]) -> list[Run]:
    """Return the runs whose names match `pattern`, by corpus and descending validation BLEU."""
    matches = [run for run in runs if re.search(pattern, run.name)]
    return sorted(matches, key=lambda run: (run.corpus, -mean(run.get_scores("valid"))))


def format_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Return a Markdown table of `rows`, without the empty columns."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_run(run: Run) -> dict[str, str]:
    def format_scores(split: str, metric: str) -> str:
        return ", ".join(f"{score:.1f}" for score in run.get_scores(split, metric))

    return {
        "Run": f"`{run.arguments}`",
        "CPU minutes": f"{run.record['cpu_minutes']:.0f}"
        + f" on {run.record['cores']} cores" * (run.record["cores"] > 1),
        "Test BLEU": format_scores("test", "bleu"),
        "Test chrF": format_scores("test", "chrf"),
        "Validation BLEU": format_scores("valid", "bleu"),
    }


def format_comparison(record: Record, runs: Mapping[str, Run]) -> dict[str, str]:
    return {
        "Run": f"`{runs[record['runs'][0]].arguments}`",
        "Against": f"`{runs[record['against'][0]].arguments}`",
        "Seeds": str(min(len(record["runs"]), len(record["against"]))),
        "BLEU gained": f"{record['gain']:+.1f}",
        "95% interval": "{:+.1f} to {:+.1f}".format(*record["interval"]),
    }


def render_tables(page: str) -> str:
    """Return `page` with every marked table replaced by the stored results."""
    runs, comparisons = load_runs(), load_records(DOCS_DIRECTORY / "comparisons.json")

    def render_table(match: re.Match[str]) -> str:
        if pattern := match["pattern"]:
            rows = [format_run(run) for run in select_runs(pattern, runs.values())]
        else:
            rows = [format_comparison(record, runs) for record in comparisons.values()]
        return match["marker"] + format_table(rows)

    return _TABLE.sub(render_table, page)


def create_axes(x_label: str) -> Axes:
    axes = Figure(figsize=(6.4, 3.4), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel="Test BLEU, mean of both directions")
    axes.grid(color="0.9")
    return axes


def plot_bleu_by_time(runs: Iterable[Run]) -> Axes:
    axes = create_axes("CPU minutes, for both directions")
    series: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for run in select_runs(r"^multi30k-5k/(vmt|stock[a-z-]*)-[\d.]+min.*seed1", runs):
        label = "stock, then each round" if run.system.startswith("stock") else run.system
        series[label].append((run.record["cpu_minutes"], mean(run.get_scores("test"))))
    for label, points in series.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=label)
    axes.set_xlim(left=0)
    return axes


def plot_bleu_by_rate(runs: Iterable[Run]) -> Axes:
    axes = create_axes("KL to the prior, nats per validation sentence")
    axes.set_xscale("log")
    for run in select_runs(r"/(vmt|no-prior-kl|sentence|exact)(--.*)?-\d+updates.*1$", runs):
        label = " ".join([run.system, *re.findall(r"--free-bits [\d.]+", run.arguments)])
        axes.plot(run.record["kl_prior"], mean(run.get_scores("test")), "o", label=label)
    return axes


def main() -> None:
    page = DOCS_DIRECTORY / "results.md"
    page.write_text(render_tables(page.read_text("utf-8")), encoding="utf-8")
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})  # small, deterministic files
    for name, create_plot in (("time", plot_bleu_by_time), ("rate", plot_bleu_by_rate)):
        legend = create_plot(load_runs().values()).legend()
        legend.figure.savefig(DOCS_DIRECTORY / f"bleu-by-{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
