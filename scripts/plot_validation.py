"""Draw runs' validation PSNR from their TensorBoard logs.

python scripts/plot_validation.py PLOT.png tb_logger/RUN...
"""

import sys
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mtsnet_arch.experiments.plotting import plot_lines

if __name__ == "__main__":
    output, *runs = map(Path, sys.argv[1:])
    lines = {}
    for run in runs:
        events = EventAccumulator(str(run)).Reload()
        tag = next(tag for tag in events.Tags()["scalars"] if tag.endswith("/psnr"))
        lines[run.name] = [(event.step, event.value) for event in events.Scalars(tag)]
    plot_lines(output, lines, xlabel="iteration", ylabel="validation PSNR (dB)")
