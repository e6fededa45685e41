#!/bin/bash
# Trains on several nodes. Run it on each, with NODE counting from 0; its arguments go to `lsdi fit`:
#
#     NODES=2 NODE=0 FIRST_NODE=gpu01 examples/torchrun.sh --config neu --output /shared/runs/neu
#
# It starts one process for each GPU, or PER_NODE of them, which a node without GPUs needs.
# If a node dies, the others exit with an error. Run the same commands again to go on.
set -eu

exec torchrun \
    --nnodes "$NODES" --node-rank "$NODE" --nproc-per-node "${PER_NODE:-gpu}" \
    --master-addr "$FIRST_NODE" --master-port "${PORT:-29500}" \
    -m lsdi_lightning fit "$@"
