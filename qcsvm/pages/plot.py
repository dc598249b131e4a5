"""Plots, in SVG. A plotting library would take a second to import, in every run."""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from qcsvm.core.arrays import Vector

_WIDTH, _HEIGHT = 346, 223
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 334, 30, 190
_LETTER_WIDTH = 5
# The outline of each marker, from its centre.
MARKERS = (
    "m-2.2 0a2.2 2.2 0 1 0 4.4 0a2.2 2.2 0 1 0-4.4 0",
    "m-2-2h4v4h-4z",
    "m0-2.8 2.6 4.6h-5.2z",
    "m0-2.8 2.8 2.8-2.8 2.8-2.8-2.8z",
    "m0 2.8 2.6-4.6h-5.2z",
)
_RING = "m-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[float]
    spacing: Callable[[Vector], Vector] = np.positive

    @classmethod
    def linear(cls, title: str, low: float, high: float, least_step: float = 0.0) -> "Axis":
        """With ticks at round numbers, and a little room at either end but zero."""
        room = (high - low or abs(high) or 1) / 25
        low, high = low - room * bool(low), high + room
        rough = max((high - low) / 7, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        numbers = range(math.ceil(low / step), math.floor(high / step) + 1)
        return cls(title, low, high, [step * number for number in numbers])

    @classmethod
    def logarithmic(cls, title: str, low: float, high: float) -> "Axis":
        low, high = low / 1.6, high * 1.6
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        factors = (1, 2, 5) if high < 200 * low else (1,)
        ticks = [factor * 10.0**power for power in powers for factor in factors]
        return cls(title, low, high, [tick for tick in ticks if low <= tick <= high], np.log)

    def positions(self, values: ArrayLike, start: float, end: float) -> Vector:
        low, high = self.spacing(np.array([self.low, self.high], float))
        spaced = self.spacing(np.atleast_1d(np.asarray(values, float)))
        return start + (spaced - low) / (high - low) * (end - start)


def _text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    # XML has no way to write control characters, and a label may hold any.
    shown = escape("".join(letter if letter.isprintable() else "?" for letter in words))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{more}>{shown}</text>'


def _path(outline: str, style: str) -> str:
    return f'<path d="{outline}" {style}/>'


def _number(value: float) -> str:
    return f"{value:,.10g}".replace("-", "−", value < 0)


class Plot:
    """Each drawing method also adds its name to the legend, unless that is empty."""

    def __init__(self, across: Axis, up: Axis) -> None:
        self._across, self._up = across, up
        self._last_note = 0.0, 0.0
        self._shapes: list[str] = []
        self._legend: list[tuple[str, str, str]] = []  # name, outline from its centre, style

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, name: str) -> None:
        style = f'fill="none" stroke="{colour}" stroke-width="1.2" stroke-linejoin="round"'
        self._add("M" + "L".join(self._spots(x, y)), style, name, "m-6 0h12")

    def area(self, x: ArrayLike, y: ArrayLike, colour: str, name: str) -> None:
        style = f'fill="{colour}" opacity="0.6"'
        self._add("M" + "L".join(self._spots(x, y)) + "z", style, name, "m-6-3h12v6h-12z")

    def points(
        self, x: ArrayLike, y: ArrayLike, colour: str, name: str, marker: str = MARKERS[0]
    ) -> None:
        """Those above the plot are left out."""
        is_shown = np.atleast_1d(y) <= self._up.high
        spots = self._spots(np.atleast_1d(x)[is_shown], np.atleast_1d(y)[is_shown])
        style = f'fill="{colour}" opacity="0.8"'
        self._add("".join(f"M{spot}{marker}" for spot in spots), style, name, marker)

    def ring(self, x: float, y: float, name: str) -> None:
        self._add(f"M{self._spots(x, y)[0]}{_RING}", 'fill="none" stroke="black"', name, _RING)

    def note(self, x: float, y: float, words: str) -> None:
        """Beside a point, towards the middle; and further, if the note before would cover it."""
        left, top = (float(each[0]) for each in self._pixels(x, y))
        inwards = 1 if top < (_TOP + _BOTTOM) / 2 else -1
        top += 3 + 9 * inwards
        if abs(left - self._last_note[0]) < 22 and abs(top - self._last_note[1]) < 8:
            top = self._last_note[1] + 9 * inwards
        self._last_note = left, top
        self._shapes.append(_text(left, top, words, "start", ' font-size="8"'))

    def _pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[Vector, Vector]:
        return self._across.positions(x, _LEFT, _RIGHT), self._up.positions(y, _BOTTOM, _TOP)

    def _spots(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        return [f"{left:.1f} {top:.1f}" for left, top in zip(*self._pixels(x, y), strict=True)]

    def _add(self, outline: str, style: str, name: str, key: str) -> None:
        self._shapes.append(_path(outline, style))
        if name:
            self._legend.append((name, key, style))

    def _frame(self) -> list[str]:
        across, up, faint = self._across, self._up, 'stroke="#ebebeb" stroke-width="0.8"'
        shapes = []
        lefts, tops = self._pixels(across.ticks, up.ticks)
        for tick, left in zip(across.ticks, lefts, strict=True):
            shapes.append(_path(f"M{left:.1f} {_TOP}V{_BOTTOM + 3}", faint))
            shapes.append(_text(left, _BOTTOM + 13, _number(tick)))
        for tick, top in zip(up.ticks, tops, strict=True):
            shapes.append(_path(f"M{_LEFT - 3} {top:.1f}H{_RIGHT}", faint))
            shapes.append(_text(_LEFT - 5, top + 3, _number(tick), "end"))
        return [
            *shapes,
            _path(f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}", 'fill="none" stroke="#555"'),
            _text((_LEFT + _RIGHT) / 2, _BOTTOM + 27, across.title),
            _text(-(_TOP + _BOTTOM) / 2, 11, up.title, more=' transform="rotate(-90)"'),
        ]

    def _keys(self) -> tuple[list[str], int]:
        """The legend, from the plot upwards, and how far above the usual top it reaches."""
        shapes, left, top = [], _LEFT, _TOP - 12
        for name, key, style in self._legend:
            width = 26 + _LETTER_WIDTH * len(name)
            if left > _LEFT and left + width > _WIDTH + 10:
                left, top = _LEFT, top - 12
            shapes.append(_path(f"M{left + 6} {top}{key}", style))
            shapes.append(_text(left + 15, top + 3, name, "start"))
            left += width
        return shapes, max(6 - top, 0)

    def uri(self) -> str:
        keys, above = self._keys()
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 {-above} {_WIDTH} '
            f'{_HEIGHT + above}" width="{_WIDTH}pt" height="{_HEIGHT + above}pt" font-size="9" '
            f'font-family="sans-serif">{"".join([*self._frame(), *self._shapes, *keys])}</svg>'
        )
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
