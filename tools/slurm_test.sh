#!/usr/bin/env bash
# GPUS (8), GPUS_PER_NODE (8), CPUS_PER_TASK (5) and SRUN_ARGS shape the job.
set -euo pipefail
[[ $# -ge 4 ]] || { echo "usage: $0 PARTITION JOB_NAME CONFIG CHECKPOINT [OPTION ...]" >&2; exit 2; }
per_node=${GPUS_PER_NODE:-8}

# SRUN_ARGS is unquoted, since it may hold several arguments.
exec srun --partition="$1" --job-name="$2" --ntasks="${GPUS:-8}" --ntasks-per-node="$per_node" \
    --gres="gpu:$per_node" --cpus-per-task="${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
    "${PYTHON:-python}" -u "$(dirname "$0")/test.py" "$3" "$4" --launcher slurm "${@:5}"
