#!/usr/bin/env bash
# scripts/prepare_denoising.sh FOLDER...: folders of clean photos, such as WED, DIV2K, Flickr2K and BSD500.
set -euo pipefail
: "${1:?give one or more folders of clean photos}"
PATH=$(dirname "$0")/../.venv/bin:$PATH

sources=()
for folder in "$@"; do sources+=(--gt "$folder"); done
mtsnet prepare "${sources[@]}" -o datasets/denoise_lmdb --crop 512 --step 416
