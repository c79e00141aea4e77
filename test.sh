#!/bin/bash
# Installs what it needs, then runs every check. The machine's network and services are left as they are.
# Usage: sudo ./test.sh [--long] [PYTEST-ARGUMENTS]
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")"

# A failed check does not stop the rest, so one run shows all that is wrong.
failed=()
check() {
    local started=$SECONDS
    echo "== $*"
    "$@" </dev/null || failed+=("$1")
    echo "== $((SECONDS - started)) s"
}

tests/prepare
export PATH=$PWD/.venv/bin:$PATH

check ruff check .
check ruff format --check .
check mypy
check lint-imports
check ansible-lint --offline
check pytest --durations=10 "$@"

if ((${#failed[@]})); then
    echo "Failed: ${failed[*]}" >&2
    exit 1
fi
echo "All checks passed in $SECONDS s."
