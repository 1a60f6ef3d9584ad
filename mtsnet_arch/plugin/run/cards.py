"""What a checkpoint says of its own training."""

from typing import Any

from mtsnet_arch.plugin.options.schema import Options


def card_of(options: Options, steps: int, scores: dict[str, dict[str, float]], from_authors: bool) -> dict[str, Any]:
    data = [options.datasets["train"].name] if "train" in options.datasets else []
    return {"task": _task(options), "data": data, "steps": steps, "scores": scores, "from_authors": from_authors}


def _task(options: Options) -> str:
    tasks = []
    if options.network_g.type in ("MTSCSNet", "MTS-CSNet"):
        tasks.append("compressive sensing")
    if (dataset := options.datasets.get("train")) and (sigmas := dataset.sigma_range) is not None:
        joiner = " to " if dataset.sigma_type == "random" else ", "
        listed = joiner.join(f"{sigma:g}" for sigma in (sigmas if isinstance(sigmas, list) else [sigmas]))
        tasks.append(f"denoising at sigma {listed}")
    if options.scale > 1:
        tasks.append(f"super-resolution by {options.scale}")
    return " and ".join(tasks) or "restoration"
