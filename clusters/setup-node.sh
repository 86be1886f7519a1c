#!/usr/bin/env bash
# Usage: setup-node.sh STORAGE [ENVIRONMENT]
# Readies one SSH host: raygge on the PATH, and STORAGE as the default --storage. Without an
# ENVIRONMENT that has raygge already, it installs this checkout in ~/raygge-environment.
set -euo pipefail
storage=$1
environment=${2:-$HOME/raygge-environment}

if (($# < 2)); then
  # Hosts that share a home take turns.
  exec 9>"$environment.lock" && flock 9
  python3 -m venv "$environment"
  pip=("$environment/bin/python" -m pip)
  install=(install --quiet ray==2.61.0 torch==2.13.0 --editable "$(dirname "$0")/..[text]")
  # Workers get this folder from the head, so one set up next week installs what the head did today.
  versions=$(dirname "$0")/versions.txt
  if [[ -n ${RAY_HEAD_IP:-} ]]; then # Ray sets it on workers only
    "${pip[@]}" "${install[@]}" --constraint "$versions"
  else
    "${pip[@]}" "${install[@]}"
    # Each host may have its own build of a version, such as torch's "+cpu".
    "${pip[@]}" list --format=freeze --exclude-editable | sed 's/+.*//' >"$versions"
  fi
fi

printf 'export PATH=%q:"$PATH" RAYGGE_STORAGE=%q\n' "$environment/bin" "$storage" >~/.raygge-node
grep -qsF '. ~/.raygge-node' ~/.bashrc || echo '. ~/.raygge-node' >>~/.bashrc
