"""`mtsnet evaluate`."""

import json
import logging
import math
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mtsnet_arch.cli.data import Degradations, listed_steps
from mtsnet_arch.cli.printing import print_table, progress_bar
from mtsnet_arch.cli.weights import (
    WEIGHTS_HELP,
    Backend,
    Device,
    Overwrite,
    Precision,
    SelfEnsemble,
    load,
    refuse_existing,
)
from mtsnet_arch.errors import InputError, require_choice


def evaluate(
    weights: Annotated[list[str], Option("--weights", "-w", help=f"{WEIGHTS_HELP} Repeat it to compare.")],
    gt: Annotated[list[str], Option(help="Folder or LMDB of clean images. Repeat it for more sets.")],
    lq: Annotated[list[str] | None, Option(help="Folder or LMDB of degraded images, one for each --gt.")] = None,
    sigma: Annotated[
        list[float] | None, Option(min=0, help="Add Gaussian noise of this deviation, out of 255. May be repeated.")
    ] = None,
    jpeg: Annotated[
        list[int] | None, Option(min=1, max=100, help="Compress as JPEG of this quality. May be repeated.")
    ] = None,
    degradations: Degradations = None,
    metric: Annotated[
        list[str] | None, Option(help="Add niqe, lpips, lpips_vgg, ms_ssim or vif. May be repeated.")
    ] = None,
    name: Annotated[list[str] | None, Option(help="A label for each --weights. Default: its file's name.")] = None,
    y_channel: Annotated[bool, Option("--y-channel", "--y", help="Score luma, as deraining and SR papers do.")] = False,
    crop_border: Annotated[
        int | None, Option(min=0, help="Pixels to leave out. Default: an upsampler's scale.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    report: Annotated[Path | None, Option(help="Folder for CSV, Markdown, LaTeX, a plot and enlarged crops.")] = None,
    overwrite: Overwrite = False,
    self_ensemble: SelfEnsemble = False,
    device: Device = "auto",
    precision: Precision = "float32",
    backend: Backend = "auto",
) -> None:
    """Score each network on each set, at each sigma and quality, and print one table with the protocol."""
    from mtsnet_arch.inference.comparing import naming
    from mtsnet_arch.inference.comparing import report as reporting
    from mtsnet_arch.inference.comparing.results import Comparison, Contender
    from mtsnet_arch.networks import as_network

    names = name or naming.distinct_labels(weights, naming.weights_label)
    if len(names) != len(weights) or len(set(names)) != len(names):
        raise InputError("give each --weights once, and either no --name or a different one for each")
    cases, metrics = _cases(gt, lq or [], sigma or [], jpeg or [], degradations), _metrics(metric or [], device)
    if report is not None:
        for file in reporting.FILES:
            refuse_existing(report / file, overwrite)
    networks, contexts = zip(*(load(one, device, precision, backend) for one in weights), strict=True)
    contenders = [Contender(label, as_network(network)) for label, network in zip(names, networks, strict=True)]
    settings = {"y_channel": y_channel, "crop_border": crop_border, "self_ensemble": self_ensemble}
    comparison = Comparison(contenders, cases, metrics, **settings)
    if report is not None:
        report.mkdir(parents=True, exist_ok=True)

    log = logging.getLogger("mtsnet_arch").info
    with contexts[0]:
        for result in comparison.run(progress_bar):
            if len(comparison.evaluations) > 1:
                log(f"{result.contender.name} on {result.case.name}: {result.means()['psnr']:.2f} dB")
    if as_json:
        print(json.dumps(reporting.as_json(comparison), indent=1))
    else:
        print_table(*reporting.screen_table(comparison))
        print(*reporting.screen_notes(comparison), sep="\n")
    if report is not None:
        reporting.write_report(comparison, report)
        log(f"Wrote {', '.join(reporting.FILES)} to {report}")


def _cases(gt: list[str], lq: list[str], sigmas: list[float], qualities: list[int], file: Path | None) -> list[Any]:
    from mtsnet_arch.data.pairing import ImageSet
    from mtsnet_arch.inference.comparing.naming import distinct_labels, set_label
    from mtsnet_arch.inference.comparing.results import Case
    from mtsnet_arch.inference.evaluation import Listed

    if lq and len(gt) not in (1, len(lq)):
        raise InputError(f"give one --lq for each --gt, or one --gt for all; got {len(gt)} --gt and {len(lq)} --lq")
    if not all(map(math.isfinite, sigmas)):
        raise InputError(f"--sigma must be finite, got {sigmas}")
    folders = list(
        dict.fromkeys(zip(gt * len(lq) if len(gt) == 1 else gt, lq, strict=True) if lq else ((one, None) for one in gt))
    )
    telling = [clean for clean, _ in folders]
    if len(set(telling)) < len(telling):
        telling = [str(degraded) for _, degraded in folders]
    sets = zip(distinct_labels(telling, set_label), [ImageSet(*pair) for pair in folders], strict=True)
    listed = None if file is None else Listed(file.name, listed_steps(file))
    levels = list(product(dict.fromkeys(sigmas) or [None], dict.fromkeys(qualities) or [None]))
    return [Case(label, images, sigma, quality, listed) for label, images in sets for sigma, quality in levels]


def _metrics(names: list[str], device: str) -> dict[str, Any]:
    from mtsnet_arch.inference.devices import choose_device
    from mtsnet_arch.inference.metrics import USUAL
    from mtsnet_arch.integrations import quality

    metrics = dict(USUAL)
    for name in (name.lower().replace("-", "_") for name in names):
        require_choice("--metric", name, [*USUAL, "niqe", *quality.METRICS])
        if name == "niqe":
            from mtsnet_arch.plugin.niqe import NIQE

            metrics[name] = NIQE
        elif name not in metrics:
            metrics[name] = quality.load_metric(name, choose_device(device))
    return metrics
