#!/bin/sh
# Trains every row of the tables again, with its exact settings and seeds, and compares the scores.
# README.md says where the data goes. Arguments, such as --concurrency 1, go to `raygge resume`.
# After an interruption, run it again.
set -eu
cd "$(dirname "$0")"

# prepare NAME [DATASET] makes runs/NAME, a results folder in which nothing has trained yet.
prepare() {
  [ ! -e "runs/$1/experiment.json" ] || return 0
  about='{}'
  [ $# = 1 ] || about=$(raygge data info "$2" --json)
  printf %s "$about" | python3 -c '
import json, os, pathlib, shutil, sys

work, runs = pathlib.Path("work", sys.argv[1]), pathlib.Path("runs", sys.argv[1])
files = json.dumps(os.path.abspath("files") + "/")[:-1]
plan = json.loads((work / "rows.json").read_text().replace("\"./files/", files))
found = json.load(sys.stdin).get("fingerprint", plan["fingerprint"])
if found != plan["fingerprint"]:
    print(f"Warning: the dataset of {runs} has another fingerprint, so scores may differ.")
shutil.copytree(work, runs / "code", dirs_exist_ok=True)
(runs / "experiment.json").write_text(json.dumps(plan | {"fingerprint": found}))
' "$1"
}

@COMMANDS@

python3 -m zipfile -e reproduced.zip reproduced
if ! diff scores.csv reproduced/scores.csv; then
  echo "The scores above differ, as on other hardware they may. Compare the two report folders."
  exit 1
fi
echo "Every score is the same. The new tables are in reproduced/report."
