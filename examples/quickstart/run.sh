#!/usr/bin/env bash
# Sets up .venv if needed, then goes from raw text to scores on a synthetic English-Hindi corpus.
# Usage: examples/quickstart/run.sh [DIRECTORY]    (default: runs/quickstart)
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
source "$script_directory/../../scripts/environment.sh"
output=${1:-runs/quickstart}
text=$output/text

python "$script_directory/make_corpus.py" "$text"
[ -d "$output/data" ] || vmt prepare -s en -t hi --destdir "$output/data" \
    --train "$text"/train.{en,hi} --valid "$text"/valid.{en,hi} --test "$text"/test.{en,hi} \
    --mono-source "$text/mono.en" --mono-target "$text/mono.hi"
vmt train "$output/data" --save-dir "$output/model" --minutes 2

for direction in "en hi" "hi en"; do
    read -r source target <<<"$direction"
    printf '\n%s to %s\n' "$source" "$target"
    head -n 3 "$text/test.$source" | vmt translate "$output/model" -s "$source" -t "$target" |
        paste -d '\n' <(head -n 3 "$text/test.$source") -
    echo "Scores on synthetic text:"
    vmt evaluate "$output/model" -s "$source" -t "$target" "$text/test.$source" "$text/test.$target"
done
