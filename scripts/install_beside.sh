#!/usr/bin/env bash
# Makes an environment as a user has it, installs Ridgeline there, and fails if that changed any of its packages.
# Usage: install_beside.sh FOLDER REQUIREMENT...
set -euo pipefail
folder=$1
shift

"${PYTHON:-python3}" -m venv --clear "$folder"
# The pins hold, except for what is asked for and what comes with it.
grep -viE '^(torch|triton|nvidia-|transformers|huggingface|tokenizers|safetensors|numpy|scipy)' requirements-dev.txt \
    >"$folder/pins.txt"
install() { "$folder/bin/pip" install --quiet --no-compile --constraint "$folder/pins.txt" "$@"; }

install "$@"
"$folder/bin/pip" freeze >"$folder/before.txt"
install --editable '.[cuda,triton]'
"$folder/bin/pip" freeze >"$folder/after.txt"
if grep --invert-match --line-regexp --fixed-strings --file "$folder/after.txt" "$folder/before.txt"; then
    echo "Installing Ridgeline changed the packages above." >&2
    exit 1
fi
"$folder/bin/pip" check

install --constraint "$folder/before.txt" altair expecttest gguf hypothesis playwright pytest pytest-xdist scipy

# Compiles only what the tests' many processes import, even where Python is told to write no bytecode.
PYTHONDONTWRITEBYTECODE='' "$folder/bin/python" -c \
    'import pytest, typer, rich.console, transformers.modeling_utils, torch._inductor.compile_fx, ridgeline.roofline.live'
