"""Just enough SVG for the plots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

# A picture cannot know its page's theme, so there is no background, and each colour stands out on white and on black.
INK = "#757e89"
BLUE = "#2f81f7"
ORANGE = "#d1690f"
GREEN = "#2a9668"
PURPLE = "#a371f7"

Point = tuple[float, float]


@dataclass(frozen=True)
class Scale:
    """Puts the values from `low` to `high` on the pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    is_logarithmic: bool = False

    def __call__(self, value: float) -> float:
        low, high, at = (math.log(each) if self.is_logarithmic else each for each in (self.low, self.high, value))
        return self.start + (self.end - self.start) * (at - low) / (high - low)


def round_steps(top: float) -> list[float]:
    """At most 9 round numbers, evenly spaced from 0 to `top` or just beyond."""
    power = 10.0 ** math.floor(math.log10(top / 8))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 8 >= top)
    return [step * index for index in range(math.ceil(top / step) + 1)]


class Picture:
    width = 820

    def __init__(self, height: float, title: str, subtitle: str) -> None:
        self.height = height
        self.parts = [f"<title>{escape(title)}</title>"]
        self.text((8, 22), title, size=17, bold=True)
        self.text((8, 42), subtitle)

    def text(
        self, at: Point, words: str, anchor: str = "start", colour: str = INK, size: int = 13, bold: bool = False
    ) -> None:
        style = f'text-anchor="{anchor}" fill="{colour}" font-size="{size}"' + (' font-weight="bold"' if bold else "")
        self.parts.append(f'<text x="{at[0]:.1f}" y="{at[1]:.1f}" {style}>{escape(words)}</text>')

    def line(self, points: Sequence[Point], colour: str = INK, width: float = 1, opacity: float = 1) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        style = f'stroke="{colour}" stroke-width="{width}" stroke-opacity="{opacity}" stroke-linejoin="round"'
        self.parts.append(f'<polyline points="{path}" fill="none" {style}/>')

    def grid_line(self, start: Point, end: Point) -> None:
        self.line([start, end], opacity=0.25)

    def bar(self, start: float, end: float, middle: float, colour: str, height: float = 14) -> None:
        place = f'x="{min(start, end):.1f}" y="{middle - height / 2:.1f}" width="{abs(end - start):.1f}"'
        self.parts.append(f'<rect {place} height="{height}" rx="2" fill="{colour}"/>')

    def dot(self, at: Point, colour: str, radius: float = 3, is_hollow: bool = False) -> None:
        style = f'fill="none" stroke="{colour}" stroke-width="1.5"' if is_hollow else f'fill="{colour}"'
        self.parts.append(f'<circle cx="{at[0]:.1f}" cy="{at[1]:.1f}" r="{radius}" {style}/>')

    def finish(self) -> str:
        size = f'width="{self.width}" height="{self.height:.0f}" viewBox="0 0 {self.width} {self.height:.0f}"'
        start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" font-family="Helvetica, Arial, sans-serif">'
        return "\n".join([start, *self.parts, "</svg>\n"])
