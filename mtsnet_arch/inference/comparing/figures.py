"""A report's two figures."""

import io
import math
import textwrap
from collections.abc import Callable
from itertools import cycle
from typing import Any

from mtsnet_arch.inference.comparing.results import Comparison, Result

PANEL_INCHES, MOST_PANELS_ACROSS = 1.9, 3


def as_png(draw: Callable[[Any, Comparison], None], comparison: Comparison) -> bytes:
    import matplotlib  # it takes half a second, which only a report should pay
    from matplotlib.figure import Figure

    content = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):  # names are never formulas
        figure = Figure(dpi=150, layout="constrained")
        draw(figure, comparison)
        figure.savefig(content, format="png", metadata={"Software": None})
    return content.getvalue()


def draw_score_against_time(figure: Any, comparison: Comparison) -> None:
    down = math.ceil(len(comparison.cases) / MOST_PANELS_ACROSS)
    across = math.ceil(len(comparison.cases) / down)
    figure.set_size_inches(3.8 * across + 2.6, max(3.2 * down, 0.4 * len(comparison.contenders)))
    seconds = [result.seconds() for result in comparison.results.values()]
    for index, case in enumerate(comparison.cases):
        axes = figure.add_subplot(down, across, index + 1)
        results = [comparison.results[contender, case] for contender in comparison.contenders]
        times = [1000 * result.seconds() for result in results]
        points = [
            axes.scatter(time, result.means()["psnr"], 60, marker=marker, zorder=2)
            for time, result, marker in zip(times, results, cycle("os^Dv<>"))
        ]
        axes.margins(0.15)
        if max(seconds) > 20 * min(seconds):
            axes.set_xscale("log")
            axes.set_xlim(500 * min(seconds), 2000 * max(seconds))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        else:
            axes.set_xlim(0, 1100 * max(seconds))
        axes.yaxis.get_major_formatter().set_useOffset(False)
        axes.set(title=textwrap.fill(case.name, 36), xlabel="time for an image (ms)", ylabel="PSNR (dB)")
        axes.grid(alpha=0.3)
    legend = figure.legend(points, ["name"] * len(points), loc="outside right center", frameon=False)
    for text, contender in zip(legend.get_texts(), comparison.contenders, strict=True):
        text.set_text(textwrap.fill(contender.name, 26))  # older releases drop a label that begins with "_"


def draw_crops(figure: Any, comparison: Comparison) -> None:
    from matplotlib.patches import Rectangle

    rows: list[tuple[list[Result], int]] = []
    for case in comparison.cases:
        results = [comparison.results[contender, case] for contender in comparison.contenders]
        rows += [(results, index) for index in range(len(results[0].crops))]
    columns = len(comparison.contenders) + 3
    figure.set_size_inches(PANEL_INCHES * columns, (PANEL_INCHES + 0.45) * len(rows))
    for panels, (results, index) in zip(figure.subplots(len(rows), columns, squeeze=False), rows, strict=True):
        crop = results[0].crops[index]
        shown = [
            (crop.overview, [results[0].case.name, results[0].scores[index].name]),
            (crop.degraded, ["input"]),
            *((one.crops[index].output, [one.contender.name, f"{one.scores[index].psnr:.2f} dB"]) for one in results),
            (crop.target, ["target"]),
        ]
        for axes, (pixels, lines) in zip(panels, shown, strict=True):
            blending = "antialiased" if pixels is crop.overview else "nearest"
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation=blending)
            axes.set_title("\n".join(textwrap.fill(line, 26) for line in lines), fontsize=8)
            axes.set_axis_off()
        panels[0].add_patch(Rectangle(crop.box[:2], *crop.box[2:], fill=False, edgecolor="red"))
