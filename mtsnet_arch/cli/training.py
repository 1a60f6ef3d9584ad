"""`mtsnet train` and `mtsnet test`."""

import argparse
import importlib.util
from datetime import timedelta
from pathlib import Path

import typer

from mtsnet_arch import hook
from mtsnet_arch.cli.printing import print_table
from mtsnet_arch.errors import InputError


def train(context: typer.Context) -> None:
    """Train through BasicSR, from an option file."""
    arguments = _parse("train", context.args)
    from mtsnet_arch.plugin import launcher

    if not arguments.dry_run:
        raise typer.Exit(launcher.train(arguments))
    if (forecast := launcher.dry_run(arguments)) is None:
        return
    for note in forecast.notes:
        print(note)
    rows = [
        [one.what, f"{one.times:,}", f"{one.seconds_each:.3f}", _duration(one.seconds), f"{one.peak_memory_gib:.2f}"]
        for one in forecast.timings
    ]
    print_table(["work", "count", "seconds each", "duration", "peak GiB"], rows)
    print(f"parameters: {forecast.parameters:,}")
    print(f"peak memory: {max((one.peak_memory_gib for one in forecast.timings), default=0):.2f} GiB")
    print(f"expected duration: {_duration(sum(one.seconds for one in forecast.timings))}")


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def test(context: typer.Context) -> None:
    """Score weights through BasicSR, from an option file."""
    arguments = _parse("test", context.args)
    from mtsnet_arch.plugin import launcher

    launcher.test(arguments)


def _parse(command: str, arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"mtsnet {command}")
    parser.add_argument("-opt", "--opt", required=True, help="the option file")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm"], default="none", help="detected by default")
    parser.add_argument("--auto_resume", action="store_true", help="carry on from the newest whole checkpoint")
    parser.add_argument("--debug", action="store_true", help="log every step; save and validate every eighth")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help="set by torch.distributed.launch")
    parser.add_argument(
        "--force_yml", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="as in train:total_iter=1000"
    )
    if command == "train":
        parser.add_argument(
            "--dry-run", "--dry_run", action="store_true", help="check everything, time each stage, and write nothing"
        )
    parsed = parser.parse_args(arguments)

    hook.install()
    spec = importlib.util.find_spec("basicsr")
    if spec and Path(str(spec.origin)).is_file() and not hook.has_registry(spec):
        raise InputError(
            f"the basicsr in {Path(str(spec.origin)).parent} is a fork without registries, as Restormer's and NAFNet's "
            "are, so no plugin can join it; install mtsnet_arch in a new environment, and run it from another folder"
        )
    return parsed
