#!/usr/bin/env bash
# From the repository's root, in an environment with trl_feedback[vllm,deepspeed]:
#   sbatch recipes/slurm/train.sbatch recipes/murphy.py --config recipes/configs/murphy/olmo2-7b.yaml
# A job that is requeued, or submitted again, goes on from its last checkpoint.
#SBATCH --job-name=trl_feedback
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=48:00:00
#SBATCH --requeue
set -euo pipefail

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

resume=(--resume_from_checkpoint auto)
[[ " $* " == *" --resume_from_checkpoint"* ]] && resume=()

# SLURM_NODEID differs between nodes, so the inner shell expands it.
srun --kill-on-bad-exit bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' _ \
    --config_file recipes/accelerate/multi_node.yaml \
    --num_machines "$SLURM_NNODES" \
    --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$head_node" \
    --main_process_port "${MASTER_PORT:-29500}" \
    "$@" "${resume[@]}"
