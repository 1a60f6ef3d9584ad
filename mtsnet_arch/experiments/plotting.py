"""Figures for the experiments."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def new_figure(width: float = 6, height: float = 4) -> Any:
    return Figure((width, height), dpi=110, layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, metadata={"Software": None})
    print(f"Drew {path}")


def plot_lines(path: Path, lines: Mapping[str, Sequence[tuple[float, float]]], **axis_settings: Any) -> None:
    """One line of (x, y) points for each name."""
    figure = new_figure()
    axes = figure.subplots()
    for name, points in lines.items():
        axes.plot(*zip(*points, strict=True), "o-", label=name, markersize=4)
    axes.set(**axis_settings)
    axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, path)
