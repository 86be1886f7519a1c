#!/usr/bin/env bash
# Runs one raygge command on a Ray cluster made of this job's nodes:
#
#   source .venv/bin/activate
#   sbatch clusters/slurm.sbatch tune --space hqd_em --data /shared/vqa-cp-v2
#
# Submit it from a folder that every node mounts. After a time limit, submit it again to resume.
# EDIT the sizes, and add your site's partition and account.
#SBATCH --job-name=raygge
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --mem=128G
#SBATCH --time=2-00:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
head=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "${nodes[0]}")

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$head:$port
export RAYGGE_CACHE=${RAYGGE_CACHE:-${TMPDIR:-/tmp}/raygge-$USER/cache} # on each node's own disk
export RAYGGE_STORAGE=${RAYGGE_STORAGE:-$PWD/storage}

# Ray's sockets need a short path, which TMPDIR may not be, and /tmp/ray may be another user's. So
# each node gets a new private folder, all of one name. To have it elsewhere, set RAY_TMPDIR.
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp}/raygge-$(python -c 'import secrets; print(secrets.token_hex(4))')

# Some releases of Slurm give a step one CPU unless it asks for the job's again.
step=(srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")
made=()
finish() {
  kill $(jobs -p) 2>/dev/null || true
  wait
  for node in "${made[@]}"; do
    "${step[@]}" --nodelist="$node" rm -rf "$RAY_TMPDIR" || true
  done
}
trap finish EXIT
for node in "${nodes[@]}"; do
  "${step[@]}" --nodelist="$node" mkdir -m 700 "$RAY_TMPDIR"
  made+=("$node")
done

# A Ray head asks cloud metadata addresses where it is, unless its home has this file.
mkdir "$RAY_TMPDIR/home"
echo '{}' >"$RAY_TMPDIR/home/ray_bootstrap_config.yaml"

start() {
  local node=$1 && shift
  "${step[@]}" --nodelist="$node" "$@" --block --num-cpus="$SLURM_CPUS_PER_TASK" &
}
# Its dashboard puts a socket in TMPDIR, whatever RAY_TMPDIR says.
start "${nodes[0]}" env HOME="$RAY_TMPDIR/home" TMPDIR="$RAY_TMPDIR" \
  ray start --head --node-ip-address="$head" --port="$port" --dashboard-host=127.0.0.1 --disable-usage-stats
for node in "${nodes[@]:1}"; do
  start "$node" ray start --address="$RAY_ADDRESS"
done

# A sweep sizes itself by the nodes that it finds, so wait for them all.
timeout 600 python - "${#nodes[@]}" <<'PYTHON'
import sys
import time

import ray

while not ray.is_initialized() or sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(2)
    try:
        ray.init(ignore_reinit_error=True, logging_level="ERROR")
    except ConnectionError:
        pass
PYTHON

# In the background, so that the warning before the time limit reaches it and it stops in order.
raygge "$@" &
driver=$!
trap 'kill "$driver"; wait "$driver"' TERM
wait "$driver"
