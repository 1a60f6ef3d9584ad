#!/usr/bin/env bash
# scripts/prepare_rain13k.sh FOLDER [prepare's options]: FOLDER holds train/Rain13K and test/SET.
set -euo pipefail
source=$(cd "${1:?give the folder that holds train and test}" && pwd)
PATH=$(dirname "$0")/../.venv/bin:$PATH

mtsnet prepare --gt "$source/train/Rain13K/target" --lq "$source/train/Rain13K/input" \
    -o datasets/Rain13K_lmdb/train "${@:2}"
# The test sets are read where they are.
[ -e datasets/Rain13K ] || ln -s "$source" datasets/Rain13K
