#!/usr/bin/env bash
# Installs the package into .venv, which it creates when missing: scripts/setup.sh [EXTRAS]
# PYTHON chooses the interpreter, and TORCH the pip arguments that install torch and torchvision.
set -euo pipefail
cd "$(dirname "$0")/.."
extras=${1:-}

# Prints the interpreter's own file, if it is new enough.
locate='import os, sys; sys.version_info >= (3, 12) and print(os.path.realpath(sys.executable))'

find_python() {
    local candidate candidates=("python$(cat .python-version)" python3 python3.15 python3.13 python3.12)
    [ -z "${PYTHON:-}" ] || candidates=("$PYTHON")
    for candidate in "${candidates[@]}"; do
        # Inside the checkout, pyenv offers no other version than that of .python-version.
        "$candidate" -c "$locate" 2>/dev/null | grep . || (cd / && "$candidate" -c "$locate" 2>/dev/null | grep .) &&
            return
    done
    echo "Found no Python 3.12 or newer as ${candidates[*]}. Install one, or set PYTHON to it." >&2
    return 1
}

is_outdated() {
    local current
    current=$(.venv/bin/python -c "$locate" 2>/dev/null | grep .) || return 0
    # Release 0.1.0 left these, beside a tb-nightly and an old torch that no upgrade would remove.
    compgen -G ".venv/installed-*" >/dev/null || { [ -n "${PYTHON:-}" ] && [ "$(find_python)" != "$current" ]; }
}

if [ ! -d .venv ] || is_outdated; then
    python=$(find_python)
    if [ -d .venv ]; then
        old=.venv-old-$(date +%Y%m%d-%H%M%S)
        mv .venv "$old"
        echo "Upgrading .venv to $("$python" --version). The old one is now $old; delete it when you no longer need it."
    fi
    "$python" -m venv .venv
fi

stamp=.venv/ready-$( (cat pyproject.toml setup.py scripts/setup.sh; echo "$extras" "${TORCH:-}") | cksum | cut -d' ' -f1)
[ -e "$stamp" ] && exit 0

# Left alone, pip would compile a library whose latest release has no build for this Python.
install() { .venv/bin/python -m pip install --quiet --only-binary :all: "$@"; }
echo "Installing into $PWD/.venv; the first time takes a few minutes."
# shellcheck disable=SC2086
[ -z "${TORCH:-}" ] || install $TORCH
install --editable ".${extras:+[$extras]}"
# Uninstalling a plain copy leaves its compiled kernels, in a folder that would hide the editable install.
rm -rf .venv/lib/python*/site-packages/mtsnet_arch
.venv/bin/mtsnet fetch >/dev/null
touch "$stamp"
