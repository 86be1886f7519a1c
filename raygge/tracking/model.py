"""A trained model in MLflow's `python_function` form, for `mlflow.pyfunc.load_model`.

Its folder holds the checkpoint and the text of any outside code, and no pickle. `predict` takes a
table with a `question` column, and either `image` (a file) or `features` (regions x size) with
optional `boxes` and `classes`. It gives a table with `answer` and `score`.
"""

import json
import shutil
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from raygge import __version__, plugins
from raygge.config import CLASS_PATHS, Settings
from raygge.errors import InputError
from raygge.files import write_json
from raygge.results import layout
from raygge.results.run import Run
from raygge.training.trained_model import Picture, TrainedModel

_CODE_FILE = "code.json"


def save_model(checkpoint: Path, settings: Settings, folder: Path, code: plugins.Sources) -> None:
    """Write the MLflow model into `folder`. `code` holds the source of the user's own classes.

    `settings` are the run's. The checkpoint of a trial from `--from` may name its code otherwise.
    """
    import mlflow.pyfunc

    names = [settings[path] for path in CLASS_PATHS]
    outside = [plugins.split(name)[0] for name in names if plugins.is_outside(name)]
    if missing := [where for where in outside if where.endswith(".py") and where not in code]:
        raise InputError(f"the results folder has no copy of {missing[0]}.")
    packages = ["torch", "transformers"] if settings.get("backbone.text_revision") else ["torch"]
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "raygge")
        texts = {key: source.text for key, source in code.items()}
        write_json(data / _CODE_FILE, {"trusted": outside, "sources": texts})
        shutil.copyfile(checkpoint, data / layout.MODEL)
        mlflow.pyfunc.save_model(
            folder,
            loader_module=__name__,
            data_path=str(data),
            # Left to itself, MLflow would load the model in a new process to infer these. raygge is
            # not among them: pip would fetch whatever bears that name on a public index.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in packages],
            metadata={"raygge": __version__},
        )


def model_tag(artifact_path: str, run: Run) -> dict[str, str]:
    """Return the tag from which MLflow's Models column links to the model among the artifacts."""
    trained = datetime.fromtimestamp(run.history[-1]["ended"] / 1000, UTC)
    model = {
        "artifact_path": artifact_path,
        "utc_time_created": f"{trained:%Y-%m-%d %H:%M:%S.%f}",
        "flavors": {"python_function": {"loader_module": __name__}},
    }
    return {"mlflow.log-model.history": json.dumps([model])}


class _Model:
    def __init__(self, folder: Path) -> None:
        # Whoever loads an MLflow model already runs the code that it names.
        code = json.loads((folder / _CODE_FILE).read_bytes())
        self._sources = {key: plugins.Source(text) for key, text in code["sources"].items()}
        with plugins.provided(self._sources):
            self._model = TrainedModel(folder, code["trusted"])

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        import pandas

        table = pandas.DataFrame(_as_columns(model_input))
        if "question" not in table:
            raise InputError("the input needs a `question` column.")
        with plugins.provided(self._sources):
            best = [
                self._model.ask(str(row["question"]), self._picture(row), top=1).answers[0]
                for row in table.to_dict("records")
            ]
        return pandas.DataFrame(best, columns=["answer", "score"], index=table.index)

    def _picture(self, row: dict[str, Any]) -> Picture | None:
        if not self._model.needs_images:
            return None
        if "features" in row:
            return Picture(
                _matrix(row["features"]),
                _matrix(row["boxes"]) if "boxes" in row else None,
                [*row["classes"]] if "classes" in row else None,
            )
        if "image" not in row:
            raise InputError("the input needs an `image` or a `features` column.")
        return self._model.look_at(Path(row["image"]))


def _as_columns(given: Any) -> Any:
    """A dict may hold one question, or a list or array in each column."""
    if not isinstance(given, dict):
        return given
    if isinstance(given.get("question"), str):
        return [given]
    return {name: list(column) for name, column in given.items()}


def _matrix(rows: Any) -> np.ndarray:
    return np.array(list(rows), np.float64)  # Parquet gives an array of arrays


def _load_pyfunc(path: str) -> _Model:
    """MLflow calls this by name."""
    return _Model(Path(path))
