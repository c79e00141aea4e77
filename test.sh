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

# Most tests that share a lab run beside the others: much of each lane's time is spent waiting.
both_lanes() {
    local output status=0
    output=$(mktemp)
    (
        nice pytest --durations=10 --lane rest -p no:cacheprovider || status=$?
        pytest --durations=10 --lane second -p no:cacheprovider && exit $status
    ) >"$output" 2>&1 &
    pytest --durations=10 --lane shared || status=$?
    wait $! || status=$?
    cat "$output"
    rm "$output"
    return $status
}

tests/prepare
export PATH=$PWD/.venv/bin:$PATH

check ruff check .
check ruff format --check .
check mypy
check lint-imports
check ansible-lint --offline
if (($#)); then check pytest --durations=10 "$@"; else check both_lanes; fi

if ((${#failed[@]})); then
    echo "Failed: ${failed[*]}" >&2
    exit 1
fi
echo "All checks passed in $SECONDS s."
