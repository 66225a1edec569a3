#!/usr/bin/env bash
# Builds the multi30k-5k benchmark, trains on it and scores both directions.
# Usage: [MINUTES=15] [OUT=runs/multi30k-5k] examples/multi30k/run.sh [UPSTREAM]
# UPSTREAM is a copy of github.com/multi30k/dataset; without it, the files are downloaded.
set -euo pipefail
script_directory=$(cd "$(dirname "$0")" && pwd)
command -v vmt >/dev/null || source "$script_directory/../../scripts/environment.sh"
output=${OUT:-runs/multi30k-5k}
text=$output/text

python "$script_directory/build.py" "$text" ${1:+--upstream "$1"}
[ -d "$output/data" ] || vmt prepare -s en -t de --destdir "$output/data" \
    --train "$text"/train.{en,de} --valid "$text"/valid.{en,de} --test "$text"/test.{en,de} \
    --mono-source "$text/mono.en" --mono-target "$text/mono.de"
vmt train "$output/data" --save-dir "$output/model" --minutes "${MINUTES:-15}"
echo "en to de"
vmt evaluate "$output/model" -s en -t de "$text"/test.{en,de}
echo "de to en"
vmt evaluate "$output/model" -s de -t en "$text"/test.{de,en}
