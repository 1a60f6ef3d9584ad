#!/usr/bin/env bash
# scripts/prepare_gopro.sh FOLDER [prepare's options]: FOLDER holds GoPro's train and test, in either layout.
set -euo pipefail
source=${1:?give the folder that holds train and test}
PATH=$(dirname "$0")/../.venv/bin:$PATH

# A part that is already there is whole, so a second run carries on.
[ -d datasets/GoPro_lmdb/train/gt.lmdb ] ||
    mtsnet prepare --gt "$source/train" --lq "$source/train" -o datasets/GoPro_lmdb/train --crop 512 --step 256 "${@:2}"
[ -d datasets/GoPro_lmdb/test/gt.lmdb ] ||
    mtsnet prepare --gt "$source/test" --lq "$source/test" -o datasets/GoPro_lmdb/test "${@:2}"
