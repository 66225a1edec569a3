#!/usr/bin/env bash
# Sets up .venv if needed, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
pytest --numprocesses 2 --dist loadfile "$@"
