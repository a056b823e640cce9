#!/usr/bin/env bash
# Induction heads: when a cue comes again, say the token that followed it the first time.
# The model is trained at one length, and tested on fresh records up to 4,096 times as long.
# shellcheck source=examples/steps.sh
source "$(dirname "$0")/steps.sh"

# Each test is LENGTH:RECORDS.
read -ra tests <<<"${TESTS:-64:2000 256:2000 1024:2000 4096:2000 16384:500 65536:128 \
262144:64 1048576:32}"

make_store train --task induction-heads --length "${LENGTH:-256}" --count "${RECORDS:-60000}"
for test in "${tests[@]}"; do
    IFS=: read -r length records <<<"$test"
    make_store "test-$length" --task induction-heads --length "$length" --count "$records"
done

# The model finds the rule all at once, and from some starting weights not at all.
for seed in ${SEEDS:-0 1 2 3 4 5}; do
    # The tiny epsilon keeps AdamW moving once the loss, and with it the gradient, is nearly 0.
    train "run-$seed" train --model tiny --seed "$seed" --batch-tokens 8K --steps 6000 \
        --schedule wsd --warmup 200 --lr 6e-3 --weight-decay 0 --beta2 0.99 --epsilon 1e-14
    for length in "${tests[@]%:*}"; do
        accuracy=$(score "run-$seed" "test-$length")
        echo "seed $seed, length $length: $accuracy%"
    done
done
