#!/usr/bin/env bash
# Run on every node, with its own NODE_RANK. DATA and the checkpoints must be on a shared disk.
# Usage: NODES=2 NODE_RANK=0 MASTER=HOST examples/distributed/torchrun.sh DATA [fairseq-train flags]
# Without GPUs: PER_NODE=1, and the flags --cpu --distributed-backend gloo --ddp-backend legacy_ddp.
set -euo pipefail
exec torchrun --nnodes "$NODES" --node-rank "$NODE_RANK" --nproc-per-node "${PER_NODE:-gpu}" \
    --master-addr "$MASTER" --master-port "${PORT:-29500}" --no-python \
    fairseq-train "$1" --user-dir vmt_fairseq --task variational_translation \
    --arch vae_seq2seq_small --criterion variational_elbo --optimizer muon \
    --lr-scheduler decay_to_zero --max-tokens 2000 --max-update 20000 "${@:2}"
