#!/usr/bin/env bash
# Tests the install routes of docs/installation.md, each in a new environment, and then runs
# Fairseq's commands and vmt from a directory outside the checkout. It needs network access.
# Usage: scripts/check_installs.sh ROUTE...   of: folder wheel git editable
# TORCH pins the version of torch, as in TORCH=torch==2.15.0.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
torch=${TORCH:-torch}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install_package() {
    local route=$1 env=$2 uv=$2/bin/uv
    python3 -m venv "$env"
    "$env/bin/pip" install --quiet uv
    case $route in
    folder) set -- "$work/clone" ;;
    wheel)
        "$uv" build --quiet --wheel --out-dir "$env/dist" "$work/clone"
        set -- "$env"/dist/*.whl
        ;;
    git) set -- "git+file://$work/clone" ;;
    editable) set -- --editable "$work/clone" ;;
    *) echo "unknown route $route" >&2 && return 1 ;;
    esac
    "$uv" pip install --quiet --python "$env" --overrides "$work/clone/uv-overrides.txt" "$torch" "$@"
}

run_smoke_test() {
    local task=(--user-dir vmt_fairseq --task variational_translation)
    python "$root/examples/quickstart/make_corpus.py" text
    vmt prepare -s en -t hi --train text/train.{en,hi} --mono-source text/mono.en --destdir data
    for updates in 2 4; do # the second resumes
        fairseq-train data "${task[@]}" --arch vae_seq2seq_tiny --criterion variational_elbo \
            --optimizer muon --lr-scheduler decay_to_zero --max-tokens 100 --eval-bleu \
            --impute-interval 2 --max-update $updates
    done
    fairseq-generate data "${task[@]}" -s hi -t en --gen-subset valid --max-len-b 9 \
        --path checkpoints/checkpoint_last.pt | grep "BLEU ="
    fairseq-hydra-train --config-dir "$root/examples/hydra" --config-name vae_seq2seq_tiny \
        task.data=data checkpoint.save_dir=hydra optimization.max_update=1 +task.mono_ratio=0
    vmt train data --save-dir model --max-update 2 --max-tokens 100 --impute-interval 2
    echo "The boy sees the book." | vmt translate model -s en -t hi
}

git clone --quiet "$root" "$work/clone"
for choice in "$@"; do
    env=$(mktemp -d -p "$work")/env
    install_package "$choice" "$env"
    mkdir "$env/run"
    (cd "$env/run" && PATH=$env/bin:$PATH && run_smoke_test) >"$work/log" 2>&1 &
    wait $! || { tail -n 40 "$work/log" && echo "$choice: FAILED" && exit 1; }
    echo "$choice: ok, with $("$env/bin/python" -c 'from importlib.metadata import version as v
print(*(f"{p} {v(p)}" for p in ("fairseq", "torch", "hydra-core")), sep=", ")')"
    rm -rf "$env"
done
