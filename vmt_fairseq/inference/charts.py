"""SVG charts for the report. All text is escaped."""

import math
from collections.abc import Mapping, Sequence
from html import escape

type Point = tuple[float, float]

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
_WIDTH, _HEIGHT, _LEFT_MARGIN, _BOTTOM_MARGIN, _MARGIN = 460, 260, 56, 26, 12
_MAX_MARKED_POINTS = 20


class _Axes:
    """Linear axes that cover `points`."""

    def __init__(self, points: Sequence[Point]) -> None:
        self._ticks = [
            _compute_ticks(min(values), max(values)) for values in zip(*points, strict=True)
        ]

    def convert_to_pixels(self, point: Point) -> Point:
        x, y = ((v - t[0]) / (t[-1] - t[0]) for v, t in zip(point, self._ticks, strict=True))
        return (
            round(_LEFT_MARGIN + x * (_WIDTH - _LEFT_MARGIN - 2 * _MARGIN), 1),
            round(_MARGIN + (1 - y) * (_HEIGHT - _BOTTOM_MARGIN - _MARGIN), 1),
        )

    def render_figure(self, title: str, labels: Sequence[str], elements: Sequence[str]) -> str:
        (x_ticks, y_ticks), grid = self._ticks, []
        for value in y_ticks:
            (left, y), (right, _) = (self.convert_to_pixels((x_ticks[i], value)) for i in (0, -1))
            grid.append(f'<path d="M{left} {y}H{right}" stroke="#ddd"/>')
            grid.append(f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{value:g}</text>')
        for value in x_ticks:
            x, y = self.convert_to_pixels((value, y_ticks[0]))
            grid.append(f'<text x="{x}" y="{y + 18}" text-anchor="middle">{value:g}</text>')
        legend = "".join(
            f' <span style="color:{color}">&#9632; {escape(label)}</span>'
            for label, color in zip(labels, _COLORS, strict=False)
        )
        return (
            f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
            f"{''.join([*grid, *elements])}</svg></figure>"
        )


def render_line_chart(title: str, series: Mapping[str, Sequence[Point]]) -> str:
    """Return a figure with one line for each of `series`, or "" if none has a point."""
    series = {label: points for label, points in series.items() if points}
    if not series:
        return ""
    axes, elements = _Axes([point for points in series.values() for point in points]), []
    for points, color in zip(series.values(), _COLORS, strict=False):
        pixels = list(map(axes.convert_to_pixels, points))
        path = " ".join(f"{x},{y}" for x, y in pixels)
        elements.append(
            f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="1.5"/>'
        )
        if len(pixels) <= _MAX_MARKED_POINTS:
            elements += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{color}"/>' for x, y in pixels]
    return axes.render_figure(title, list(series), elements)


def render_pair_plot(
    title: str, labels: Sequence[str], pairs: Sequence[Sequence[tuple[Point, str]]]
) -> str:
    """Return a scatter plot in which a line joins the points of each pair. Texts are tooltips."""
    axes, elements = _Axes([point for pair in pairs for point, _ in pair]), []
    for pair in pairs:
        pixels = [axes.convert_to_pixels(point) for point, _ in pair]
        elements.append(f'<path d="M{"L".join(f"{x} {y}" for x, y in pixels)}" stroke="#bbb"/>')
        for (x, y), (_, text), color in zip(pixels, pair, _COLORS, strict=False):
            tooltip = f"<title>{escape(text)}</title>"
            elements.append(f'<circle cx="{x}" cy="{y}" r="2.5" fill="{color}">{tooltip}</circle>')
    return axes.render_figure(title, labels, elements)


def _compute_ticks(minimum: float, maximum: float) -> list[float]:
    span = maximum - minimum or abs(maximum) or 1.0
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= span / 5)
    first = math.floor(minimum / step)
    return [i * step for i in range(first, max(first + 1, math.ceil(maximum / step)) + 1)]
