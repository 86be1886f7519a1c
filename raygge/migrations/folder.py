"""Results folders of formats 1 and 2, which kept a set-up and rebuilt the rest at each start."""

import math
import re
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from raygge.files import digest

Json = dict[str, Any]

SETUP = "setup.json"
PROVENANCE = "provenance.json"

_SHIPPED_SPACES = """
    0d99b142 1629f094 2c2e03ac 338000c9 343bbd15 42d743b4 4e0ebf3c 57c01288 5cb7d15a 5e9102c2
    5ee88faa 6098f0eb 6308d72e 6725ec2f 6864ead1 696e027f 728415db 7d0c1755 981b7be9 a6cca8e7
    b991c6ad c0fec3c8 c2c20298 d9573e19 d9c5f903 e097eba1 e2a9cab6 e2af132f ec6289c9 f892ad5d
    f9188158 ff95cd8a
"""
"""The digest of the text of each space that 0.1.0 shipped."""
_TOPS = {"tune": "sweep", "ablate": "study", "compare": "comparison"}
_CLASS_PATHS = ("method.name", "backbone.name")
_ROWS_FROM_TRIAL_0 = (
    "This work began before its table's settings were stored, so the rows that it lacked take "
    "their sizes and their schedule from trial 0."
)


class Files(NamedTuple):
    """What an earlier folder holds. A file that it lacks is empty."""

    setup: Json
    provenance: Json
    outline: Json
    result: Json
    status: Json
    runs: list[Json]
    """These are in the newest format already."""
    logged_code: dict[str, str]
    """The user's code among MLflow's artifacts, which is format 1's only copy of it."""


def run(record: Json, search: str | None, number: int) -> Json:
    """Format 3 stores a run as one flat record, with its exact state and its role."""
    if "run" not in record:
        return record
    flat = record | record["run"] | {"search": search, "number": number}
    if flat["state"] == "running":
        flat["state"] = record.get("state", "running")
    flat["history"] = [{"host": ""} | epoch for epoch in flat["history"]]
    if search:
        return flat | {"role": "trial"}
    if flat["test"] == "never":
        return flat | {"role": "finalist"}
    return flat | {"role": "seed" if flat["parent"] else "single"}


def status(record: Json) -> Json:
    """Format 3 adds what the work is."""
    return {"command": [record["kind"]], "data": None, "methods": []} | record


def experiment(name: str, files: Files) -> Json:
    """Return the experiment that the files of the folder `name` describe."""
    if files.setup["format_version"] == 1:
        files = _from_1_to_2(name, files)
    return _from_2_to_3(name, files)


def _from_1_to_2(name: str, files: Files) -> Files:
    """Format 2 added the provenance, and the counts in the outline."""
    trials = [run for run in files.runs if run["search"]]
    counts = {"trials": max((trial["number"] + 1 for trial in trials), default=1)}
    files = files._replace(outline=counts | files.outline)
    if files.provenance:
        return files
    code = dict(files.logged_code)
    for run in files.runs:
        for file in (run["settings"][path].rpartition(":")[0] for path in _CLASS_PATHS):
            if (copy := PurePosixPath(file).name) in code:
                code[file] = code.pop(copy)
    tracker = files.result.get("tracking_uri") or "mlflow.db"
    provenance = {"code": code, "tracker": None if tracker.endswith("mlflow.db") else tracker}
    if space := files.setup["setup"].get("space"):
        hashed = re.fullmatch(r"(.+?)(-oracle)?-[0-9a-f]{8}", name)
        stem = hashed[1] if hashed else space["base"].get("method.name", name)
        provenance["files"] = {"search": [stem, ""]}
    return files._replace(provenance=provenance)


def _from_2_to_3(name: str, files: Files) -> Json:
    """Format 3 holds the set-up, the provenance and the fixed half of the outline in one record."""
    kind, setup, outline = files.setup["kind"], files.setup["setup"], files.outline
    provenance = files.provenance
    spaces = {"search": setup["space"]} if "space" in setup else setup.get("spaces", {})
    searches = {key: _search(key, space, files) for key, space in spaces.items()}
    planned = outline.get("rows", [])
    rows = {row["name"]: row["settings"] for row in planned if not row["search"]}
    controls = {row["name"]: row["settings"] for row in outline.get("controls", [])}
    remarks = outline.get("remarks", [])
    if kind == "train":
        rows = {files.runs[0]["row"] if files.runs else name: setup["settings"]}
    elif searches and not planned:
        rows, controls = _missing_rows(files)
        remarks = [*remarks, _ROWS_FROM_TRIAL_0] if rows or controls else remarks
    code = provenance.get("code", {})
    trials = [run for run in files.runs if run["search"]]
    from_config = setup.get("study", {}).get("config", {})  # It lay over the presets.
    given = setup.get("settings") or setup["set"]
    return {
        "id": files.setup["id"],
        "starts": files.setup["starts"],
        "kind": kind,
        "name": name,
        "command": [kind],
        "request": _request(files, searches),
        "fingerprint": setup["data"],
        "presets": [] if "train.epochs" in from_config else setup.get("presets", []),
        "objectives": setup.get("objectives", []),
        "requirements": setup.get("require", []),
        "marks": {"oracle": setup.get("oracle", False)},
        "searches": searches,
        "rows": rows,
        "controls": controls,
        "top": _TOPS.get(kind),
        "master_seed": trials[0]["settings"]["seed"] if trials else given["seed"],
        "dev_from_test": outline.get("dev_from_test") or given.get("train.dev_from_test", 0),
        "reference": outline.get("reference"),
        "baseline": outline.get("baseline"),
        "study": provenance.get("files", {}).get("study"),
        "published": {row["name"]: row["published"] for row in planned if row["published"]},
        "published_source": outline.get("published_source"),
        "remarks": remarks,
        "code": {key: [text, key if key.startswith("/") else ""] for key, text in code.items()},
        "trials": outline.get("trials", 0) if searches else 0,
        "seeds": _seeds(files, len(searches) + len(rows) + len(controls)),
        "finalists": outline.get("finalists", 0),
        "time_budget": outline.get("time_budget"),
        "directories": [files.result["directory"]] if "directory" in files.result else [],
        **{key: provenance.get(key) for key in ("data", "storage", "tracker")},
        **{key: provenance[key] for key in ("versions", "commits") if key in provenance},
    }


def _search(name: str, space: Json, files: Files) -> Json:
    """Every trial has all of its settings, so the first of each class stands for the presets."""
    stem, text = files.provenance.get("files", {}).get(name, (name, ""))
    first: dict[tuple[str, ...], Json] = {}
    derived = set()
    for trial in (run for run in files.runs if run["search"] == name):
        settings = trial["settings"]
        earlier = first.setdefault(tuple(settings[path] for path in _CLASS_PATHS), trial)
        derived |= {path for path in settings if settings[path] != earlier["settings"].get(path)}
    overrides = files.setup["setup"]["set"]
    if first:  # A comparison gave each space only the overrides that it has, and its own classes.
        known = [trial["settings"] for trial in first.values()]
        groups = {".".join(path.split(".")[:2]) for settings in known for path in settings}
        overrides = {p: v for p, v in overrides.items() if ".".join(p.split(".")[:2]) in groups}
        unsearched = [path for path in _CLASS_PATHS if path not in space["params"]]
        overrides |= {path: known[0][path] for path in unsearched}
    is_sweep = files.setup["kind"] == "tune"
    return {
        "space": stem,
        "text": text,
        **{key: space.get(key) or {} for key in ("base", "params", "inference", "search")},
        "overrides": overrides,
        "fixed": list(first.values()),
        "derived": sorted(derived - space["params"].keys()),
        "parent": "sweep" if is_sweep else f"search-{name}",
        "row": None if is_sweep else name,
        "best_config": "best.yaml" if is_sweep else f"best/{name}.yaml",
        "keeps_weights": is_sweep,
    }


def _missing_rows(files: Files) -> tuple[Json, Json]:
    """Return the rows and the controls of work that stopped before it planned its table."""
    is_sweep = files.setup["kind"] == "tune"
    search = "search" if is_sweep else files.outline.get("baseline")
    trial = next((run for run in files.runs if run["search"] == search), None)
    if trial is None or not files.outline.get("is_searching"):
        return {}, {}
    settings = trial["settings"]
    shared = {path: value for path, value in settings.items() if not path.startswith("method.")}
    methods = {run["settings"]["method.name"] for run in files.runs}
    if not is_sweep:
        is_blind = "question_only" in methods or settings["backbone.name"] == "vision_only"
        return {}, {} if is_blind else {"question_only": shared | {"method.name": "question_only"}}
    plain = "question_only" if methods == {"question_only"} else "baseline"
    rows = {"baseline": shared | {"method.name": plain}}
    text = files.provenance.get("files", {}).get("search", ("", ""))[1]
    has_the_defaults = not trial["source"] and not re.search(r"^\s*enqueue:", text, re.MULTILINE)
    if files.setup["format_version"] > 1 and has_the_defaults:
        rows[f"{settings['method.name'].rpartition(':')[2]} (defaults)"] = settings
    return rows, {}


def _seeds(files: Files, rows: int) -> int:
    if planned := files.outline.get("rows"):
        return len(planned[0]["seeds"])
    if files.setup["kind"] == "train":
        return 1
    if files.status:
        return math.ceil(files.status["runs"]["wanted"] / max(rows, 3))
    return 3 if files.outline.get("is_searching", True) else 0


def _request(files: Files, searches: Json) -> Json:
    """The set-up does not say what was typed, so a value that was the default counts as untyped."""
    setup = files.setup["setup"]
    code = files.provenance.get("code", {})
    request = {"data": setup["data"], "oracle": setup.get("oracle", False)}
    if files.setup["kind"] != "ablate" and code:
        request["code"] = digest(sorted(set(code.values())), 12)
    if files.setup["kind"] == "train":
        return request | {"settings": None}
    is_built_in = "versions" in files.provenance and files.provenance["data"] is None
    is_default = setup["presets"] == ["small" if is_built_in else "paper"]
    request |= {"presets": [] if is_default else setup["presets"], "set": setup["set"]}
    if not searches:
        return request | {"study": setup["study"]}
    has_dev = any("dev/accuracy" in run["metrics"] for run in files.runs)
    default = "dev/accuracy" if has_dev else "val/contrary"
    if files.setup["format_version"] == 1:
        default = "val/robust"
    spaces = {}
    for key, search in searches.items():
        is_shipped = not search["text"] or digest(search["text"]) in _SHIPPED_SPACES.split()
        spaces[key] = search["space"] if is_shipped else digest(search["text"])
    described = [setup["space"]] if "space" in setup else setup["spaces"].values()
    return request | {
        "objectives": [] if setup["objectives"] == [default] else setup["objectives"],
        "require": setup.get("require", []),
        "spaces": spaces,
        "revisions": sorted({found for own in described for found in own.get("revisions", ())}),
    }
