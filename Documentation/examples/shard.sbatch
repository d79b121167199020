#!/bin/sh
# SPDX-License-Identifier: MIT
# Two tasks load half of a model each:  sbatch shard.sbatch MODEL
# The steps inherit the --cumoor options. Without the plug-in, drop those two lines and write
#   srun --cpu-bind=none cumoor run --summary --pinned-limit 8G -- cumoor load ...
#SBATCH --ntasks=2
#SBATCH --gpus=2
#SBATCH --cumoor
#SBATCH --cumoor-pinned-limit=8G

srun --cpu-bind=none cumoor load --shard --verify "${1:?name a model}"
