#!/usr/bin/env bash
# Usage: demo.sh BUILD
# Runs the three stages in BUILD/demo, on $CORPUS with $TOKENIZER or on this repository's text.
set -euo pipefail

work=$1/demo
PATH=$(realpath "$1/bin"):$PATH

show_and_run() {
    printf '\n$%s\n' "$(printf ' %q' "$@")"
    "$@"
}

rm -rf "$work"
mkdir -p "$work"
inputs=("${CORPUS:-}")
if [[ -z ${CORPUS:-} ]]; then
    find LICENSE docs common schema ingest pack kernels train -type f \
        \( -name LICENSE -o -name '*.md' -o -name '*.[ch]' \) -print0 | sort -z |
        xargs -0 cat >"$work/text.txt"
    inputs=(--format paragraphs "$work/text.txt")
fi

show_and_run pm-ingest -o "$work/corpus.db" --tokenizer "${TOKENIZER:-bytes}" "${inputs[@]}"
show_and_run pm-pack -o "$work/packs.db" --length 512 --val 0.01 "$work/corpus.db"
show_and_run pm-train -o "$work/run" --model tiny --steps 120 --batch-tokens 2048 --lr 0.01 \
    "$work/packs.db"
