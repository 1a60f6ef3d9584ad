#!/usr/bin/env bash
# Installs the package into .venv, which it creates when missing: scripts/setup.sh [EXTRAS]
# PYTHON chooses the interpreter, and TORCH the pip arguments that install torch and torchvision.
set -euo pipefail
cd "$(dirname "$0")/.."
extras=${1:-}

if [ ! -x .venv/bin/python ]; then
    for candidate in ${PYTHON:-python3 python3.12 python3.11} ""; do
        [ -n "$candidate" ] || { echo "BasicSR builds only on Python 3.11 and 3.12. Set PYTHON to one." >&2; exit 1; }
        "$candidate" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))' 2>/dev/null && break
    done
    "$candidate" -m venv .venv
fi

stamp=.venv/installed-$( (cat pyproject.toml setup.py scripts/setup.sh; echo "$extras") | cksum | cut -d' ' -f1)
[ -e "$stamp" ] && exit 0

pip() { .venv/bin/python -m pip --quiet "$@"; }
echo "Installing into $PWD/.venv; the first time takes a few minutes."
# shellcheck disable=SC2086
.venv/bin/python -c 'import torchvision' 2>/dev/null || pip install ${TORCH:-torch==2.14.1 torchvision==0.29.1}
# Built in isolation, BasicSR would download a second torch.
pip install --upgrade pip wheel "setuptools>=77,<81" cython
pip install --use-pep517 --no-build-isolation --editable ".${extras:+[$extras]}"
# Uninstalling a plain copy leaves its compiled kernels, in a folder that would hide the editable install.
rm -rf .venv/lib/python*/site-packages/mtsnet_arch
# BasicSR brings an OpenCV that needs libGL, which cluster nodes often lack. The two builds share their files.
pip uninstall --yes opencv-python
pip install --force-reinstall --no-deps opencv-python-headless
touch "$stamp"
