#!/bin/bash
# From text to a trained model on a Slurm cluster:
#
#   sbatch slurm.sh WORK_DIR TOKENIZER INPUT...
#
# Every stage goes on from where it stopped and skips what is done, so the job simply requeues
# itself. WORK_DIR must be on a file system that all nodes share.
# RECIPE replaces pm-train's options; it may hold --device cpu.
#
#SBATCH --job-name=packmamba
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

work=$1 tokenizer=$2
shift 2
read -ra recipe <<<"${RECIPE:---model 1.4b --epochs 1}"
nodes=$SLURM_JOB_NUM_NODES
mkdir -p "$work"

# Slurm ends a job with SIGTERM to all its processes. This shell must outlive the stage, to requeue.
ending=0
trap 'ending=1' TERM

# True if the job is still ours, was preempted or ran out of time, and false after scancel.
# (Where preemption itself requeues, there is no PreemptTime, and nothing to do.)
should_requeue() {
    local LC_ALL=C state used limit
    IFS='|' read -r state used limit < <(squeue -h -t all -j "$SLURM_JOB_ID" -o '%T|%.12M|%.12l')
    [[ $state == RUNNING || ($limit == *:* && ! $used < $limit) ]] ||
        [[ $(scontrol show job "$SLURM_JOB_ID") == *PreemptTime=[0-9]* ]]
}

# Ten minutes before the time limit Slurm sends SIGUSR1, and on preemption SIGTERM. A command then
# saves its place and ends with 128 + the signal.
stage() {
    local status=0
    ((ending)) || srun "$@" || status=$?
    if ((ending)); then status=143; fi
    if ((status == 138 || status == 143)) && should_requeue; then scontrol requeue "$SLURM_JOB_ID"; fi
    return "$status"
}

# One shard a node. Keep the number of nodes until the pack store is finished.
if [[ ! -e $work/packs.db ]]; then
    one_a_node=(--ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_ON_NODE")
    # shellcheck disable=SC2016 # each task expands its own number
    stage --ntasks="$nodes" "${one_a_node[@]}" bash -c \
        'exec pm-ingest -o "$0/corpus-$SLURM_PROCID.db" --shard "$SLURM_PROCID/$SLURM_NTASKS" "$@"' \
        "$work" --tokenizer "$tokenizer" "$@"
    shards=()
    for ((shard = 0; shard < nodes; shard++)); do shards+=("$work/corpus-$shard.db"); done
    stage --nodes=1 --ntasks=1 "${one_a_node[@]}" \
        pm-pack -o "$work/packs.db" --long carry --val 0.001 "${shards[@]}"
fi

stage --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    pm-train -o "$work/run" --device cuda "${recipe[@]}" "$work/packs.db"
