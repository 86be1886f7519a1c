"""The shipped `hqd_em` space under stock Ray Tune, with the plain step and loader.

    python -m benchmarks.plain.sweep DATASET FOLDER TRIALS

It uses `OptunaSearch` and MLflow's callback with their defaults. A trial is a function that saves a
checkpoint after each epoch. Ray Train is left out, since one worker does not need it.
"""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from raygge.cluster.connection import connect


def train(settings: dict[str, Any], data: Path) -> None:
    import torch
    from ray import tune

    from benchmarks.plain import swept
    from benchmarks.plain.loader import loader
    from raygge.data.dataset import Dataset
    from raygge.data.info import DataInfo
    from raygge.training.metrics import contrary

    torch.set_num_threads(1)
    dataset, size, epochs = Dataset(data), settings["train.batch_size"], settings["train.epochs"]
    model = swept.SweptHQDEM(settings, DataInfo.of(dataset))
    batches = loader(swept.items(dataset, "train", settings), size)
    val = loader(swept.items(dataset, "val", settings), size, shuffle=False)
    started = time.process_time()
    for epoch in range(epochs):
        model.train()
        for index, batch in enumerate(batches):
            model.progress = (epoch + index / len(batches)) / epochs
            model.step(batch, index)
        model.eval()
        with torch.no_grad():
            answers = torch.cat([model.predict(batch).argmax(1) for batch in val])
        with tempfile.TemporaryDirectory() as folder:
            torch.save(model.state_dict(), Path(folder, "model.pt"))
            found = {
                "score": contrary(dataset, answers.numpy()),
                "training_cpu": time.process_time() - started,
                "process_cpu": time.process_time(),  # Tune starts a process for each trial.
            }
            tune.report(found, checkpoint=tune.Checkpoint.from_directory(folder))


def draw(data: Path, trial: Any) -> dict[str, str]:
    """Return a trial's settings as JSON, which Tune leaves whole."""
    from benchmarks.search.pool import open_space
    from raygge.data.dataset import Dataset

    space = open_space("hqd_em", Dataset(data))
    params = space.draw(lambda path, found: found.suggest(trial, path))
    return {"settings": json.dumps(space.config(params).settings())}


def main(data: Path, folder: Path, trials: int) -> None:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # raygge only starts Ray here, because a stock head calls cloud metadata addresses.
    with connect(None, folder / "ray.log"):
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.search.optuna import OptunaSearch

        results = tune.Tuner(
            lambda config: train(json.loads(config["settings"]), data),
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(partial(draw, data), metric="score", mode="max", seed=0),
                num_samples=trials,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(folder),
                verbose=0,
                callbacks=[
                    MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="plain")
                ],
            ),
        ).fit()
    if results.errors:
        raise results.errors[0]
    names = "score", "training_cpu", "process_cpu"
    print(json.dumps([{name: result.metrics[name] for name in names} for result in results]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
