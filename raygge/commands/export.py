"""`raygge export`: one archive with which another person checks and repeats the tables.

A search depends on the order in which its trials end, so the archive does not repeat it. It holds
each table as an experiment with fixed rows, which `raygge resume` trains.
"""

import contextlib
import dataclasses
import getpass
import json
import logging
import re
import shlex
import socket
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from raygge import plugins
from raygge.analysis.findings import Findings, full_name, read_findings
from raygge.commands.locating import find_dataset, named_folders
from raygge.config import CLASS_PATHS, Settings
from raygge.data.dataset import Dataset
from raygge.errors import InputError, some
from raygge.files import atomic
from raygge.options import ImportOptions, as_flags
from raygge.reporting import spreadsheet
from raygge.reporting.report_files import FILE_NAMES, write_report
from raygge.reporting.tables import Choice
from raygge.results.experiment import Experiment, Hardware
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.training.config_file import run_config_text

log = logging.getLogger(__name__)

_FILE_FLAGS = ("train", "val", "dev", "test", "test_ids", "features", "images", "hints", "glove")
_KEPT = {
    *("kind", "name", "fingerprint", "is_shifted", "presets", "marks", "top", "master_seed"),
    *("dev_from_test", "study", "published", "published_source"),
}
"""The fields of an experiment that its repetition shares. None of them says where it ran."""

_README = """\
# Results, and how to repeat them

| path | holds |
|---|---|
| `report/` | The tables and figures. Open `report.html`. |
| `scores.csv` | Each score of each seed. |
| `work/NAME/` | The code, the search spaces or the study, and in `configs/` each row's settings. |
| `requirements.txt` | The versions that gave these results. |

1. Install raygge, with the versions in `requirements.txt`.
2. Put the files that the import commands in `reproduce.sh` name into `data/`. A dataset that is
   already in `datasets/` is not imported, and one without a command must be there.
3. Put any checkpoint or model that a config names as `./files/NAME` there.
4. Run `sh reproduce.sh`. It runs the code in `work/`, so read that first.

It trains every row again, with the settings that the searches chose, and compares the scores.
These commands made the results, and run the searches too:

"""


def export(directories: Sequence[str], out: Path, choice: Choice) -> dict[str, Any]:
    """Write the archive, and return what `--json` prints."""
    if out.suffix.lower() != ".zip":
        raise InputError(f"--out {out}: name a file that ends in .zip.")
    archive, folders = _Archive(), named_folders(directories)
    findings = [read_findings(folder) for folder in folders]
    for number, found in enumerate(findings):
        if not found.finished or not any(row["n"] for row in found.results):
            raise InputError(
                f"{found.name} has no finished table to export. `raygge resume` finishes it, and "
                "with --seeds adds a table to a sweep that has none."
            )
        name = _unused(found.name, [earlier.name for earlier in findings[:number]])
        findings[number] = dataclasses.replace(found, name=name)
    chosen = choice.applied(findings)
    for folder, found in zip(folders, findings, strict=True):
        archive.add_work(folder, found)
    archive.add_tables(chosen, choice)
    target = out.expanduser().absolute()
    try:
        archive.write(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}.") from None
    return {"archive": str(target), "files": sorted(archive.files)}


class _Archive:
    """Collects the archive's files, and the paths and the names that must not be in them."""

    def __init__(self) -> None:
        self.files: dict[str, str | bytes] = {}
        self._places = {str(Path.home()), str(Path.cwd())}
        self._names = {socket.gethostname().partition(".")[0]}
        with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
            self._names.add(getpass.getuser())
        self._datasets: dict[str, str] = {}
        self._imports: list[str] = []
        self._steps: list[str] = []

    def add_work(self, folder: ResultsFolder, found: Findings) -> None:
        """Add one folder's code and settings, and the commands that train its rows again."""
        work, inside = found.experiment, f"work/{found.name}"
        files = [work.data_location, *work.directories, *(s.path for s in work.code.values())]
        self._places |= {str(Path(file).parent) for file in files if file and file.startswith("/")}
        hosts = {epoch.get("host", "") for run in folder.seed_runs() for epoch in run.history}
        self._names |= {host.partition(".")[0] for host in hosts}
        plan = self._repetition(found)
        self.files[f"{inside}/rows.json"] = json.dumps(plan.model_dump(mode="json"), indent=1)
        texts = {f"{search.space}.yaml": search.text for search in work.searches.values()}
        if work.study:
            texts[f"{work.study[0]}.yaml"] = work.study[1]
        texts |= plugins.as_tree(plan.code)
        copies = {key: f"../{name}" for key, name in plugins.file_names(plan.code).items()}
        for row, settings in (plan.rows | plan.controls).items():
            name = _unused("configs/" + re.sub(r"[^\w.=-]+", "_", row)[:80], texts, ".yaml")
            texts[name] = run_config_text(Run("", row, settings, "at_end"), plan, row, copies)
        self.files |= {f"{inside}/{name}": text for name, text in texts.items() if text}

        resume, prepare = ["raygge", "resume", f"runs/{found.name}"], ["prepare", found.name]
        if dataset := self._dataset(folder, work):
            resume, prepare = [*resume, "--data", dataset], [*prepare, dataset]
        self._steps += [shlex.join(prepare), f'{shlex.join(resume)} "$@"']

    def add_tables(self, findings: Sequence[Findings], choice: Choice) -> None:
        """Add the report and the files at the top. This comes after all the work."""
        with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
            written = write_report(findings, Path(scratch), FILE_NAMES, choice=choice)
            for name, file in written.items():
                content, is_plot = file.read_bytes(), name.startswith("plots/")
                self.files[f"report/{name}"] = content if is_plot else content.decode()
        again = ["raygge", "export", *(f"runs/{found.name}" for found in findings)]
        again += ["--out", "reproduced.zip", *_table_flags(choice, findings)]
        script = (resources.files(__package__) / "reproduce.sh").read_text(encoding="utf-8")
        commands = "\n".join([*self._imports, *self._steps, shlex.join(again)])
        self.files |= {
            "reproduce.sh": script.replace("@COMMANDS@", commands),
            "scores.csv": spreadsheet.each_seed(findings),
            "requirements.txt": _requirements(findings),
            "README.md": _readme(findings),
        }

    def write(self, target: Path) -> None:
        """Write the archive without absolute paths, and warn of a user's or a host's name in it."""
        texts = {
            n: self._without_paths(text) for n, text in self.files.items() if isinstance(text, str)
        }
        for own_name in sorted(filter(None, self._names)):
            word = re.compile(rf"(?<![\w+/]){re.escape(own_name)}(?![\w+])", re.IGNORECASE)
            if named := [name for name, text in texts.items() if word.search(f"{name} {text}")]:
                log.warning(
                    f"{some(named)} holds the word {own_name!r}, the name of your account or of a "
                    "machine. See whether it gives you away."
                )
        with atomic(target) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, content in sorted((self.files | texts).items()):
                member = zipfile.ZipInfo(name)  # Its date is fixed, and so tells no time zone.
                member.external_attr = (0o100755 if name == "reproduce.sh" else 0o100644) << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)

    def _without_paths(self, text: str) -> str:
        """Return `text` with each absolute path cut down to its last part."""
        places = sorted(self._places - {"/"}, key=len, reverse=True)
        roots = {"home", "Users", *(path.name for path in Path("/").glob("*/"))}
        starts = "|".join(map(re.escape, [*places, *(f"/{root}" for root in sorted(roots))]))
        return re.sub(rf"""(?<![^\s"'`=(\[])(?:{starts})/(?:[^\s/"'`]+/)*""", "", text)

    def _repetition(self, found: Findings) -> Experiment:
        """Return the experiment that trains the same table, with no search and no absolute path."""
        work, code, keys = found.experiment, {}, {}
        for key, source in work.code.items():
            text = self._without_paths(source.text)
            if text != source.text:
                log.warning(f"the archive's {Path(key).name} has its absolute paths shortened.")
            is_lone = plugins.is_lone_file(key)
            keys[key] = plugins.versioned(Path(key).name, text) if is_lone else key
            code[keys[key]] = plugins.Source(text, Path(key).name if is_lone else "")

        def portable(settings: Settings) -> Settings:
            changed = {}
            for path, value in settings.items():
                if path in CLASS_PATHS and ".py:" in value:
                    where, attribute = plugins.split(value)
                    changed[path] = f"{keys.get(where, where)}:{attribute}"
                elif isinstance(value, str) and value.startswith("/"):
                    changed[path] = f"./files/{Path(value).name}"
            return settings | changed

        trained = [row for row in found.rows if row["name"] in found.settings]
        names = {row["name"]: full_name(row) for row in trained}
        rows = {names[row]: portable(found.settings[row]) for row in names}
        controls = {row: rows.pop(row) for row in work.controls if row in rows}
        seeds = sorted({*trained[0]["seeds"], *(run["seed"] for run in trained[0]["failed"])})
        kept = work.model_dump(include=_KEPT)
        if not work.is_single_run:
            kept |= {"master_seed": seeds[0] - 1, "seeds": len(seeds)}
        if work.searches:
            kept["remarks"] = ["These rows repeat the settings that an earlier search chose."]
        return Experiment(
            **kept,
            rows=rows,
            controls=controls,
            reference=names.get(work.reference or "", work.reference),
            baseline=names.get(work.baseline or "", work.baseline),
            code=code,
            hardware=Hardware(workers=work.hardware.workers),
        )

    def _dataset(self, folder: ResultsFolder, work: Experiment) -> str | None:
        """Return the folder of the dataset in the archive, or None for the built-in one."""
        if work.data is None and work.versions:
            return None
        if work.fingerprint not in self._datasets:
            name = _unused(work.data_name or "dataset", self._datasets.values())
            self._datasets[work.fingerprint] = name
            try:
                commands = [*_import_commands(find_dataset(folder, work).preview, name)]
            except InputError:
                commands = []
            if not commands:
                log.warning(
                    f"the archive has no import command for {name}, which is not where it was or "
                    "was not made by `raygge data import`. Hand that dataset on too."
                )
            else:
                self._imports.append(f"if [ ! -d datasets/{shlex.quote(name)} ]; then")
                self._imports += [*(f"  {shlex.join(command)}" for command in commands), "fi"]
        return f"datasets/{self._datasets[work.fingerprint]}"


def _requirements(findings: Sequence[Findings]) -> str:
    lines = []
    for found in findings:
        for name, version in found.experiment.versions.items():
            # pip would fetch whatever bears raygge's name on a public index.
            if name in ("raygge", "python"):
                lines.append(f"# {name} {version}\n")
            else:
                lines.append(f"{name}=={version.partition('+')[0]}\n")
    return "".join(dict.fromkeys(lines))


def _readme(findings: Sequence[Findings]) -> str:
    commands = (found.experiment.public_command for found in findings if found.experiment.command)
    return _README + "".join(f"    {shlex.join(['raygge', *command])}\n" for command in commands)


def _import_commands(dataset: Dataset, name: str) -> Iterator[list[str]]:
    """Yield the commands that make the dataset and its further test sets from `data/NAME`."""
    if "resplit_of" in dataset.source or not dataset.source.get("train"):
        return
    command = ["raygge", "data", "import", "--out", f"datasets/{name}"]
    # A store that does not record the flag was made before an overlap was refused.
    yield [*command, *_import_flags({"allow_overlap": True} | dataset.source, f"data/{name}")]
    for test_set, own in dataset.test_sets.items():
        place = f"data/{name}/{test_set}"
        files = own.source.get("files", ["questions.json"])
        sets = [f"--test-set={test_set}={place}/{file}" for file in files]
        if all(own.source.get(flag) == dataset.source.get(flag) for flag in ("features", "images")):
            place = f"data/{name}"
        yield [*command, *sets, *_import_flags(own.source, place)]


def _import_flags(source: Mapping[str, Any], place: str) -> Iterator[str]:
    """Yield the flags that a dataset recorded, with its files in the folder `place`."""

    def as_list(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    files = [file for flag in _FILE_FLAGS for file in as_list(source.get(flag) or [])]
    for field in dataclasses.fields(ImportOptions):
        name, value = field.name, source.get(field.name)
        if name in _FILE_FLAGS and value:
            # Files with the same name get a folder for each flag.
            value = [
                f"{place}/{name}/{file}" if files.count(file) > 1 else f"{place}/{file}"
                for file in as_list(value)
            ]
        elif name == "image_model" and value and value.startswith("/"):
            value = f"{place}/{Path(value).name}"
        yield from as_flags(name, value)


def _table_flags(choice: Choice, findings: Sequence[Findings]) -> Iterator[str]:
    """Yield the flags of `choice` for the repeated rows, whose names say that they were tuned."""
    rows = [row for found in findings for row in found.rows]

    def named(name: str) -> list[str]:
        return sorted({full_name(row) for row in rows if name in (row["name"], full_name(row))})

    yield from (f"--row={name}" for given in choice.rows for name in named(given))
    yield from (f"--column={column}" for column in choice.columns)
    if choice.reference:
        yield f"--reference={named(choice.reference)[0]}"
    labels = {
        full_name(row): found.label(row)
        for found in findings
        for row in found.rows
        if row["name"] in found.labels
    }
    yield from (f"--label={name}={text}" for name, text in labels.items())


def _unused(stem: str, taken: Collection[str], suffix: str = "") -> str:
    """Return the stem and the suffix, with a number between them if that name is taken."""
    name, number = stem + suffix, 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}{suffix}"
    return name
