#!/usr/bin/env bash
# Trains a denoiser on the photos that scikit-image ships, and scores it on one held out.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh quickstart

.venv/bin/python scripts/quickstart_photos.py datasets/quickstart
.venv/bin/python basicsr/train.py -opt options/quickstart.yml "$@"

cat <<END

Checkpoint:                 $PWD/experiments/quickstart/models/net_g_latest.pth
Noisy, restored and clean:  $PWD/experiments/quickstart/visualization/held_out/comparison.png
Curves:                     .venv/bin/tensorboard --logdir $PWD/tb_logger
The noisy photo scores 20.2 dB; the last validation above is the restored one's.
END
