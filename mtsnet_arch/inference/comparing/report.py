"""A comparison as JSON, as a table on the screen, and as a folder of files for a paper."""

import math
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from mtsnet_arch.atomic import write_bytes
from mtsnet_arch.inference.comparing import figures
from mtsnet_arch.inference.comparing.results import Comparison, Contender, Result
from mtsnet_arch.inference.summary import SIDE
from mtsnet_arch.inference.tables import Column, as_csv, as_latex, as_markdown
from mtsnet_arch.networks.measuring import placement

type Table = tuple[list[str], list[list[str]]]
COSTS = ["parameters", "GMACs", "ms"]


def as_json(comparison: Comparison) -> dict[str, Any]:
    """One result stands alone, and several are listed under "results"."""

    def finite(figures: dict[str, float]) -> dict[str, float | None]:  # JSON has no infinity, a perfect image's PSNR
        return {key: value if math.isfinite(value) else None for key, value in figures.items()}

    def entry(result: Result) -> dict[str, Any]:
        contender, case = result.contender, result.case
        return {
            **finite(result.means()),
            "protocol": result.protocol,
            "network": contender.name,
            "set": case.set_name,
            "sigma": case.sigma,
            "jpeg": case.jpeg,
            "parameters": contender.parameters,
            "macs": contender.macs,
            "seconds": result.seconds(),
            "images": [{"name": score.name, **finite(score.figures)} for score in result.scores],
        }

    entries = [entry(result) for result in comparison.results.values()]
    return entries[0] if len(entries) == 1 else {"results": entries}


def _written(comparison: Comparison, figures: dict[str, float]) -> list[str]:
    metrics = comparison.metrics
    return [f"{value:.{metrics[key].digits}f}" if key in metrics else f"{value:.2%}" for key, value in figures.items()]


def _costs(contender: Contender, seconds: float) -> list[str]:
    return [f"{contender.parameters:,}", f"{contender.macs / 1e9:.2f}", f"{1000 * seconds:.1f}"]


def screen_table(comparison: Comparison) -> Table:
    """A row for each image of a single result, and otherwise for each result."""
    results = list(comparison.results.values())
    keys = list(results[0].means())
    if len(results) == 1:
        lines = [*((score.name, score.figures) for score in results[0].scores), ("mean", results[0].means())]
        return ["image", *keys], [[name, *_written(comparison, figures)] for name, figures in lines]
    rows = [
        [one.contender.name, one.case.name, *_written(comparison, one.means()), *_costs(one.contender, one.seconds())]
        for one in results
    ]
    return ["network", "set", *keys, *COSTS], rows


def screen_notes(comparison: Comparison) -> list[str]:
    *protocols, method = notes(comparison)
    if len(comparison.results) == 1:  # its table has no columns for them
        (result,) = comparison.results.values()
        costs = zip(_costs(result.contender, result.seconds()), COSTS, strict=True)
        method = f"{result.contender.name} on {result.case.name}: {', '.join(map(' '.join, costs))}. {method}"
    return [*protocols, method]


def notes(comparison: Comparison) -> list[str]:
    """How the figures of a table were made."""
    protocols = dict.fromkeys(result.protocol for result in comparison.results.values())
    device = placement(comparison.contenders[0].network)["device"]
    return [
        *(f"protocol: {protocol}" for protocol in protocols),
        f"GMACs are for an input of {SIDE}x{SIDE}; ms is the mean time for an image, on {device}",
    ]


def _columns(comparison: Comparison) -> list[Column]:
    """The paper's layout: a row for each network."""
    contenders, results = comparison.contenders, comparison.results
    seconds = [
        statistics.fmean(score.seconds for case in comparison.cases for score in results[one, case].scores)
        for one in contenders
    ]
    costs = zip(*map(_costs, contenders, seconds), strict=True)
    columns = [Column("", "network", [one.name for one in contenders])]
    columns += [Column("", heading, cells) for heading, cells in zip(COSTS, costs, strict=True)]
    for case in comparison.cases:
        means = [results[one, case].means() for one in contenders]
        for key, cells in zip(means[0], zip(*(_written(comparison, row) for row in means), strict=True), strict=True):
            metric = comparison.metrics.get(key)
            best = _best(cells, metric.higher_is_better) if metric and len(cells) > 1 else None
            columns.append(Column(case.name, metric.heading if metric else "true ratio", cells, best))
    return columns


def _best(cells: Iterable[str], higher_is_better: bool) -> str | None:
    return (max if higher_is_better else min)((cell for cell in cells if cell != "nan"), key=float, default=None)


def _every_score(comparison: Comparison) -> bytes:
    results = list(comparison.results.values())
    rows = [
        [
            *(one.contender.name, one.case.set_name, one.case.sigma, score.name),
            *(*score.figures.values(), score.seconds, one.case.jpeg),
        ]
        for one in results
        for score in one.scores
    ]
    return as_csv(["network", "set", "sigma", "image", *results[0].means(), "seconds", "jpeg"], rows)


FILES: dict[str, Callable[[Comparison], bytes]] = {
    "scores.csv": _every_score,
    "table.md": lambda comparison: as_markdown(_columns(comparison), notes(comparison)).encode(errors="replace"),
    "table.tex": lambda comparison: as_latex(_columns(comparison), notes(comparison)).encode(errors="replace"),
    "score_against_time.png": partial(figures.as_png, figures.draw_score_against_time),
    "crops.png": partial(figures.as_png, figures.draw_crops),
}


def write_report(comparison: Comparison, folder: Path) -> None:
    for name, make in FILES.items():
        write_bytes(folder / name, make(comparison))
