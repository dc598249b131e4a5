"""A drawing as a list of shapes, and the writing of it as SVG, PDF or PNG.

Every run draws about nine figures for its report. matplotlib would take over a second for those,
which is a quarter of the time of the paper's whole grid. So figures are laid out as plain shapes,
and matplotlib is imported only to write those shapes as PDF or PNG.

Lengths are in points (1/72 inch), measured from the top left corner.
"""

import base64
import io
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, Literal

import numpy as np
from PIL import Image

from qcsvm.core.arrays import Matrix
from qcsvm.core.progress import log
from qcsvm.pages.pictures import data_uri

FileFormat = Literal["pdf", "svg", "png"]
Anchor = Literal["start", "middle", "end"]

FONT_SIZE = 8.0
_PNG_DOTS_PER_INCH = 300
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


@dataclass(frozen=True)
class Polyline:
    """A line through some points, or the area inside them."""

    points: Matrix  # The shape is (points, 2), here and in the other shapes.
    stroke: str = "none"
    fill: str = "none"
    width: float = 1.0
    opacity: float = 1.0


@dataclass(frozen=True)
class Dots:
    """A marker at each point: a circle, or a regular polygon that has a corner at the top."""

    points: Matrix
    stroke: str = "none"
    fill: str = "none"
    corners: int = 0  # Zero gives a circle.
    radius: float = 2.2


@dataclass(frozen=True)
class Label:
    """One line of text, whose baseline passes through one point."""

    points: Matrix
    words: str
    anchor: Anchor = "middle"
    colour: str = "black"
    angle: float = 0.0  # This is in degrees, anticlockwise.

    @property
    def shown(self) -> str:
        # XML has no way to write control characters, and a label may hold any.
        return "".join(letter if letter.isprintable() else "?" for letter in self.words)


@dataclass(frozen=True)
class Bitmap:
    """An image, stretched between its top left and bottom right points."""

    points: Matrix
    image: Image.Image
    is_photo: bool = False  # A photo is compressed and smoothed. Other images keep sharp pixels.


Shape = Polyline | Dots | Label | Bitmap


def text_width(words: str) -> float:
    """Return about how wide a line of text is, erring on the wide side."""
    ems = (
        0.38 if x in " .,:;()fijlrt" else 1 if x in "mwMW%" or ord(x) > 0x2E00 else 0.66
        for x in words
    )
    return FONT_SIZE * sum(ems)


@dataclass
class Drawing:
    """Shapes on a white sheet, in the order in which they are painted."""

    width: float
    height: float
    shapes: list[Shape] = field(default_factory=list)

    def write(self, x: float, y: float, words: str, anchor: Anchor = "middle", **more: Any) -> None:
        """Add a line of text. `more` may give its `colour` and `angle`."""
        self.shapes.append(Label(np.array([[x, y]]), words, anchor, **more))

    def box(self, left: float, top: float, width: float, height: float, /, **style: Any) -> None:
        """Add a rectangle, in a style given by the fields of `Polyline`."""
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0), (1, 0)]) * (width, height)
        self.shapes.append(Polyline(np.add(corners, (left, top)), **style))

    def place(self, other: "Drawing", left: float, top: float) -> None:
        """Paint another drawing onto this one, which grows to hold it."""
        self.shapes += [replace(x, points=np.add(x.points, (left, top))) for x in other.shapes]
        self.width = max(self.width, left + other.width)
        self.height = max(self.height, top + other.height)

    @classmethod
    def of_panels(cls, panels: Iterable["Drawing"], widest: float) -> "Drawing":
        """Set drawings side by side, and start a new row wherever one would pass `widest`."""
        whole, left, top = cls(0, 0), 0.0, 0.0
        for panel in panels:
            if left and left + panel.width > widest:
                left, top = 0.0, whole.height
            whole.place(panel, left, top)
            left += panel.width
        return whole

    def svg(self) -> str:
        width, height = round(self.width), round(self.height)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}pt" height="{height}pt" font-size="{FONT_SIZE:g}" '
            'font-family="DejaVu Sans, Verdana, sans-serif" stroke-linejoin="round">'
            f'<rect width="{width}" height="{height}" fill="white"/>'
            f"{''.join(map(_svg_element, self.shapes))}</svg>\n"
        )

    def uri(self) -> str:
        """Return the drawing as a data URI, to embed it in a page."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg().encode()).decode()}"

    def file(self, file_format: FileFormat) -> bytes:
        """Return the content of a file, which is the same each time for the same drawing."""
        return self.svg().encode() if file_format == "svg" else _by_matplotlib(self, file_format)


def _pairs(points: Matrix) -> list[str]:
    return [f"{x:.1f} {y:.1f}" for x, y in points.tolist()]


def _svg_marker(dots: Dots) -> str:
    """Return the SVG path of one marker, relative to its centre."""
    radius = dots.radius
    if not dots.corners:
        half = f"a{radius:g} {radius:g} 0 1 0"
        return f"m{-radius:g} 0{half} {2 * radius:g} 0{half} {-2 * radius:g} 0"
    angles = np.linspace(0, 2 * np.pi, dots.corners, endpoint=False)
    corners = radius * np.column_stack([np.sin(angles), -np.cos(angles)])
    return f"m{' '.join(_pairs(np.diff(corners, axis=0, prepend=0)))}z"


def _svg_element(shape: Shape) -> str:
    if isinstance(shape, Label):
        x, y = shape.points[0]
        turn = f' transform="rotate({-shape.angle:g} {x:.1f} {y:.1f})"' if shape.angle else ""
        return (
            f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{shape.anchor}" fill="{shape.colour}"'
            f"{turn}>{escape(shape.shown)}</text>"
        )
    if isinstance(shape, Bitmap):
        (left, top), (width, height) = shape.points[0], np.ptp(shape.points, axis=0)
        sharp = 'image-rendering="optimizeSpeed" style="image-rendering:pixelated" '
        style, file_format = ("", "JPEG") if shape.is_photo else (sharp, "PNG")
        return (
            f'<image x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" height="{height:.1f}" '
            f'preserveAspectRatio="none" {style}href="{data_uri(shape.image, file_format)}"/>'
        )
    colours = f'stroke="{shape.stroke}" fill="{shape.fill}"'
    if isinstance(shape, Dots):
        marker = _svg_marker(shape)
        return f'<path d="{"".join(f"M{x}{marker}" for x in _pairs(shape.points))}" {colours}/>'
    style = f'stroke-width="{shape.width:g}" opacity="{shape.opacity:g}"'
    return f'<path d="M{"L".join(_pairs(shape.points))}" {colours} {style}/>'


def _by_matplotlib(drawing: Drawing, file_format: FileFormat) -> bytes:
    """Return a drawing as PDF or PNG, in the font that comes with matplotlib."""
    from matplotlib import style
    from matplotlib.figure import Figure

    content = io.BytesIO()
    # The user's own style must not change the file. Journals refuse fonts of the default type 3.
    settings = {"pdf.fonttype": 42, "font.size": FONT_SIZE, "text.parse_math": False}
    with style.context(["default", settings]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure(figsize=(drawing.width / 72, drawing.height / 72))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        for layer, shape in enumerate(drawing.shapes):
            _paint(axes, shape).set_zorder(layer)
        axes.set(xlim=(0, drawing.width), ylim=(drawing.height, 0))
        undated = {"CreationDate": None} if file_format == "pdf" else None
        figure.savefig(content, format=file_format, dpi=_PNG_DOTS_PER_INCH, metadata=undated)
    if any("Glyph" in str(warning.message) for warning in caught):
        log.warning("The font lacks some letters of a label. Use --format svg, which keeps them.")
    return content.getvalue()


def _paint(axes: Any, shape: Shape) -> Any:
    """Add a shape to matplotlib's axes, and return the artist that draws it."""
    x, y = shape.points.T
    if isinstance(shape, Label):
        turn = {"rotation": shape.angle, "rotation_mode": "anchor"}
        alignment = _ALIGNMENTS[shape.anchor]
        return axes.text(x[0], y[0], shape.shown, color=shape.colour, ha=alignment, **turn)
    if isinstance(shape, Bitmap):
        return axes.imshow(shape.image, extent=(*x, *y[::-1]), aspect="auto", interpolation="none")
    if isinstance(shape, Dots):
        marker = (shape.corners, 0, 0) if shape.corners else "o"
        colours = {"facecolors": shape.fill, "edgecolors": shape.stroke, "linewidths": 1}
        return axes.scatter(x, y, (2 * shape.radius) ** 2, marker=marker, **colours)
    style = {"facecolor": shape.fill, "edgecolor": shape.stroke, "linewidth": shape.width}
    return axes.fill(x, y, closed=False, alpha=shape.opacity, joinstyle="round", **style)[0]
