#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=00:15:00

# Submit from the checkout. One process on each machine drives all of its GPUs.
set -euo pipefail
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export COORDINATOR=$first:$((20000 + SLURM_JOB_ID % 10000))
srun --kill-on-bad-exit bash -c \
    'python examples/many_devices.py --level 5 --join "$COORDINATOR" "$SLURM_NTASKS" "$SLURM_PROCID"'
