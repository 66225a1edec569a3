#!/usr/bin/env bash
#SBATCH --nodes 2
#SBATCH --ntasks-per-node 1
#SBATCH --gpus-per-node 4
#SBATCH --requeue
# From the checkout: sbatch examples/distributed/slurm.sh DATA [fairseq-train flags]
# A requeued job resumes from its last checkpoint.
set -euo pipefail
MASTER=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER NODES=$SLURM_NNODES
srun bash -c 'NODE_RANK=$SLURM_NODEID examples/distributed/torchrun.sh "$@"' _ "$@"
