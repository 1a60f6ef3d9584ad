"""The table of commands."""

import typer

from mtsnet_arch.cli import data, evaluate, export, fetch, info, restore, sensing, training

app = typer.Typer(
    help="Train, run and export multiscale tensor summation networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

for command in (training.train, training.test):
    # BasicSR's flags, such as -opt and a --force_yml of many values, are argparse's kind.
    passed_on = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(context_settings=passed_on, add_help_option=False)(command)
for plain_command in (
    data.prepare,
    restore.restore,
    evaluate.evaluate,
    export.export,
    sensing.sense,
    sensing.reconstruct,
    info.info,
    fetch.fetch,
):
    app.command()(plain_command)
