#!/bin/sh
set -eu
BOOTSTRAP_PACKAGES="ca-certificates python3 python3-apt python3-venv"
