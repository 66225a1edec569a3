# Source this file: it makes .venv in the checkout if it is missing or out of date, and activates it.
# PYTHON names the interpreter for a new one (default: python3).
vmt_root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
vmt_recipe=$(cd "$vmt_root" && pwd && cat pyproject.toml setup.py uv-overrides.txt scripts/environment.sh | cksum)
if [ "$(cat "$vmt_root/.venv/recipe" 2>/dev/null)" != "$vmt_recipe" ]; then
    [ -x "$vmt_root/.venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$vmt_root/.venv"
    # pip rejects the omegaconf that Fairseq pins, and cannot be told to take another.
    "$vmt_root/.venv/bin/python" -m pip install --quiet uv
    (cd "$vmt_root" && .venv/bin/uv pip install --quiet --compile-bytecode --python .venv \
        --overrides uv-overrides.txt torch==2.16.0 --editable ".[dev]")
    echo "$vmt_recipe" >"$vmt_root/.venv/recipe"
fi
export PATH="$vmt_root/.venv/bin:$PATH"
