#!/usr/bin/env bash
# From the checkout: sbatch scripts/train.sbatch options/deblur_mtsnet.yml [more of train.py's flags]
#SBATCH --job-name=mtsnet
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=6
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Two jobs may share a node.
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    .venv/bin/python basicsr/train.py --launcher slurm --auto_resume -opt "$@"
