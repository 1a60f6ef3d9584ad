"""`mtsnet train` and `mtsnet test`."""

import argparse
import importlib.util

import typer

from mtsnet_arch.errors import InputError


def train(context: typer.Context) -> None:
    """Train through BasicSR, from an option file."""
    _launch("train", context.args)


def test(context: typer.Context) -> None:
    """Score weights through BasicSR, from an option file."""
    _launch("test", context.args)


def _launch(command: str, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(f"mtsnet {command}")
    parser.add_argument("-opt", "--opt", required=True, help="the option file")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm"], default="none", help="detected by default")
    parser.add_argument("--auto_resume", action="store_true", help="carry on from the newest whole checkpoint")
    parser.add_argument("--debug", action="store_true", help="log every step; save and validate every eighth")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help="set by torch.distributed.launch")
    parser.add_argument(
        "--force_yml", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="as in train:total_iter=1000"
    )
    parsed = parser.parse_args(arguments)

    spec = importlib.util.find_spec("basicsr")
    if spec is None or spec.origin is None:  # with no origin it is only the checkout's folder of launchers
        raise InputError("BasicSR is not installed. It builds on Python 3.11 and 3.12: use one for scripts/setup.sh")

    from mtsnet_arch.plugin.launcher import launch

    raise typer.Exit(launch(parsed, is_train=command == "train"))
