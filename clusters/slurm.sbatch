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

fail() { echo "Error: $*" >&2 && exit 2; }
[[ " $* " != *" --detach "* ]] || fail "a job needs no --detach, which would end it at once."

# Some releases of Slurm give a step one CPU unless it asks for the job's again.
step=(srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")

name=$(scontrol show node "${nodes[0]}" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
resolve=(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "${name:-${nodes[0]}}")
head=$("${resolve[@]}")
if ((${#nodes[@]} > 1)) && [[ $head == 127.* ]]; then # Debian gives a machine's own name 127.0.1.1.
  head=$("${step[@]}" --nodelist="${nodes[1]}" "${resolve[@]}")
  [[ ${head:-127.} != 127.* ]] ||
    fail "${nodes[0]} has only a loopback address, which no other node can join. Ask for its NodeAddr to be set."
fi

# Jobs that share a node must not share a port. Workers take any free one.
port=$((20000 + SLURM_JOB_ID % 1000 * 10))
ports=(--dashboard-agent-listen-port=$((port + 1)) --min-worker-port=0 --max-worker-port=0)
export AUTOSCALER_METRIC_PORT=$((port + 2)) DASHBOARD_METRIC_PORT=$((port + 3))

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$head:$port
export RAYGGE_CACHE=${RAYGGE_CACHE:-${TMPDIR:-/tmp}/raygge-$USER/cache} # on each node's own disk
export RAYGGE_STORAGE=${RAYGGE_STORAGE:-$PWD/storage} RAYGGE_UNATTENDED=1

# Ray's sockets need a short path, which TMPDIR may not be, and /tmp/ray may be another user's. So
# each node gets a new private folder, all of one name. To have it elsewhere, set RAY_TMPDIR.
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp}/raygge-$(python -c 'import secrets; print(secrets.token_hex(4))')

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

start() {
  local node=$1 && shift
  "${step[@]}" --nodelist="$node" "$@" --block --num-cpus="$SLURM_CPUS_PER_TASK" --node-name="$node" "${ports[@]}" &
}
# This is `ray start --head`, but for asking cloud metadata addresses where it is.
start "${nodes[0]}" env TMPDIR="$RAY_TMPDIR" python -c 'from raygge.cluster.connection import start_head; start_head()' \
  --node-ip-address="$head" --port="$port" --dashboard-host=127.0.0.1 --dashboard-port=$((port + 4)) \
  --ray-client-server-port=$((port + 5))
for node in "${nodes[@]:1}"; do
  start "$node" ray start --address="$RAY_ADDRESS"
done

# A sweep sizes itself by the nodes that it finds, so wait for them all.
timeout 660 python - "${nodes[@]}" <<'PYTHON' || fail "Ray's cluster did not form at $RAY_ADDRESS."
import sys
import time

import ray

missing, deadline = set(sys.argv[1:]), time.monotonic() + 600
while missing and time.monotonic() < deadline:
    time.sleep(2)
    try:
        ray.init(ignore_reinit_error=True, logging_level="ERROR")
    except ConnectionError:
        continue
    missing -= {node["NodeName"] for node in ray.nodes() if node["Alive"]}
if missing:
    sys.exit(f"These nodes did not join in ten minutes: {', '.join(sorted(missing))}.")
PYTHON

# In the background, so that the warning before the time limit reaches it and it stops in order.
raygge "$@" &
driver=$!
trap 'kill "$driver"; wait "$driver"' TERM
wait "$driver"
