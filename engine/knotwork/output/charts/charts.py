"""Vega-Lite as plain dicts: axes, layers, panels and figures.

Fields always have the same few names, such as x, y and group. Users' names are only ever titles and values.
"""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from knotwork.frames.variables import Variable
from knotwork.output.charts.labels import shortened

Chart = dict[str, Any]
Size = tuple[int, int]

INK, MUTED, FAINT, BLUE, ORANGE = "#1c2530", "#5b6675", "#c5ccd6", "#1f5fa8", "#d0621b"
PALETTE = (BLUE, ORANGE, "#1b9074", "#a8479a", "#b8940f", "#4aa8d8", "#7a4a2b", "#c43b4e")
WIDE, SMALL = (640, 380), (290, 210)
_MILLISECONDS_PER_DAY = 86_400_000
_DATE_FORMATS = ((5000, "%Y"), (300, "%b %Y"), (8, "%-d %b %Y"), (0.01, "%-d %b %H:%M"), (-1, "%H:%M:%S"))  # by days
_MOST_LETTERS, _MOST_DESCRIBED = 120, 2_000
_is_inherited = re.compile(  # the properties that every object has
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
).fullmatch
_TEXT = {"labelColor": MUTED, "labelFontSize": 11, "titleColor": INK, "titleFontSize": 12, "titleFontWeight": 400}
_THEME = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "aria": False,  # a label on every dot would triple the SVG
    "padding": 14,
    "view": {"stroke": None},
    "concat": {"spacing": 28},
    "axis": _TEXT | {"gridColor": "#edf0f4", "domainColor": FAINT, "tickColor": FAINT, "titlePadding": 8},
    "legend": _TEXT | {"labelLimit": 300, "titleLimit": 200, "gradientThickness": 10},
    "title": {"anchor": "start", "frame": "group", "color": INK, "fontSize": 12, "subtitleColor": MUTED},
    "text": {"color": INK, "fontSize": 11},
}


@dataclass(frozen=True)
class Axis:
    """Values along it are as the engine has them: numbers, days, or indices into `levels`."""

    title: str
    low: float = 0
    high: float = 0
    is_date: bool = False
    levels: tuple[str, ...] = ()
    is_log: bool = False
    ticks: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", drawable(self.title))
        object.__setattr__(self, "levels", distinct(list(map(drawable, shortened(self.levels)))))

    @classmethod
    def of(cls, variable: Variable) -> Self:
        return cls(variable.name, variable.low, variable.high, variable.kind == "date", variable.levels)

    def around(self, *values: ArrayLike) -> Self:
        """The same axis, just long enough for these values."""
        finite = [kept for each in values if (kept := np.asarray(each, float)[np.isfinite(each)]).size] or [np.zeros(1)]
        return replace(self, low=float(min(map(np.min, finite))), high=float(max(map(np.max, finite))))

    def place(self, values: ArrayLike) -> list[Any]:
        """The values as Vega-Lite wants them."""
        if self.levels:
            return [self.levels[code] for code in np.asarray(values, int).tolist()]
        return [v if math.isfinite(v) else None for v in np.multiply(values, self._unit).tolist()]

    def encoding(self, name: str, pixels: int) -> Chart:
        axis: Chart = {"title": self.title or None, "titleLimit": max(pixels, 200)}
        if self.levels:
            axis |= {"labelLimit": 300, "grid": True, "ticks": False, "labelPadding": 6}
            return {"field": name, "type": "nominal", "scale": {"type": "point", "domain": self.levels}, "axis": axis}
        slack = 0 if self.low < self.high else abs(self.low) / 10 or 1
        scale = {"domain": self.place([self.low - slack, self.high + slack]), "nice": False, "padding": 8}
        scale["type"] = "utc" if self.is_date else "log" if self.is_log else "linear"
        axis |= {
            "format": self._format,
            "tickCount": max(pixels // (100 if self.is_date else 60 if name == "x" else 50), 4),
        }
        axis |= {"labelOverlap": True, "labelSeparation": 6, "labelFlush": False}
        axis |= {"values": ticks} if (ticks := self.ticks or self._log_ticks) else {}
        if not self.is_date and self.low % 1 == self.high % 1 == 0 and self.high - self.low > 2:
            axis["tickMinStep"] = 1  # there is no year 2003.5
        return {"field": name, "type": "temporal" if self.is_date else "quantitative", "scale": scale, "axis": axis}

    @property
    def _log_ticks(self) -> tuple[float, ...]:
        """1, 2, 5, 10, where that makes a fair number. Vega's own are 1, 2, 3, 10."""
        ticks = (float(f"{digit}e{power}") for power in range(-6, 7) for digit in (1, 2, 5) if self.is_log)
        inside = tuple(tick for tick in ticks if self.low <= tick <= self.high)
        return inside if 4 <= len(inside) <= 12 else ()

    @property
    def _unit(self) -> int:
        return _MILLISECONDS_PER_DAY if self.is_date else 1

    @property
    def _format(self) -> str:
        if self.is_date:
            return next(format for days, format in _DATE_FORMATS if self.high - self.low > days)
        size = max(abs(self.low), abs(self.high)) or 1
        if self.is_log or self.ticks:
            return ".4~g"
        return "~e" if not 1e-4 < size < 1e10 else ",f" if size >= 1e4 else "f"  # 2009 may be a year


@dataclass(frozen=True)
class Layer:
    mark: Chart
    columns: Mapping[str, ArrayLike]
    """Those named after a channel are encoded as it."""
    encoding: Chart = field(default_factory=dict)

    def styled(self, **properties: Any) -> Self:
        """With these of its mark changed."""
        return replace(self, mark=self.mark | properties)


def panel(x: Axis, y: Axis, layers: Sequence[Layer], size: Size = WIDE, title: str = "") -> Chart:
    """Categories belong on the y axis, where long labels can be read. Their number then bounds the height."""
    width, height = size[0], min(max(size[1], 15 * len(y.levels)), 60 * len(y.levels)) if y.levels else size[1]
    axes = {"x": x, "x2": x, "y": y, "y2": y}
    channels = {"x": x.encoding("x", width), "y": y.encoding("y", height)}
    channels |= {name: {"field": name} for name in ("x2", "y2", "text")}

    def drawn(layer: Layer) -> Chart:
        columns = {k: axes[k].place(v) if k in axes else np.asarray(v).tolist() for k, v in layer.columns.items()}
        return {
            "data": {"values": records(columns)},
            "mark": {"clip": True} | layer.mark,
            "encoding": {name: channels[name] for name in columns if name in channels} | layer.encoding,
        }

    heading = {"title": {"text": drawable(title), "limit": width}} if title else {}
    return heading | {"width": width, "height": height, "layer": [drawn(layer) for layer in layers]}


def figure(panels: Sequence[Chart], title: str, note: str = "", columns: int = 1) -> Chart:
    """A whole picture."""
    letters = max(sum(each["width"] + 60 for each in panels[:columns]), 700) * 2 // 11
    return tiled(panels, columns) | {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "description": f"{title}. {note}".strip()[:_MOST_DESCRIBED],
        "title": {
            "text": textwrap.wrap(title[:_MOST_DESCRIBED], letters * 3 // 4, max_lines=3, placeholder=" …"),
            "subtitle": textwrap.wrap(note[:_MOST_DESCRIBED], letters, max_lines=4, placeholder=" …"),
            "fontSize": 15,
            "subtitleFontSize": 11.5,
            "subtitlePadding": 5,
            "offset": 14,
            "frame": "bounds",
        },
        "config": _THEME,
    }


def tiled(panels: Sequence[Chart], columns: int) -> Chart:
    """Each panel keeps its own colours and legend."""
    apart = dict.fromkeys(("color", "fill", "size", "opacity"), "independent")
    return {
        "concat": panels,
        "columns": columns,
        "resolve": {"scale": apart},
        "align": "each" if columns > 1 else "none",
    }


def drawable(text: str) -> str:
    """Vega measures all of a text before it cuts it short, and looks texts up in plain JavaScript objects."""
    if len(text) > _MOST_LETTERS:
        return f"{text[: _MOST_LETTERS - 1]}…"
    return text + "\N{ZERO WIDTH SPACE}" * bool(_is_inherited(text))


def distinct(labels: Sequence[str]) -> tuple[str, ...]:
    """Labels that repeat are numbered by their place, so that each keeps a line of its own."""
    counts = Counter(labels)
    return tuple(
        f"{place}. {label}"[:_MOST_LETTERS] if counts[label] > 1 else label for place, label in enumerate(labels, 1)
    )


def records(columns: Mapping[str, Sequence[Any]]) -> list[Chart]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
