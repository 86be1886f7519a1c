"""The name of everything that raygge puts in a results folder or in its storage.

Whatever has another name belongs to the user, and raygge neither changes nor deletes it.
docs/formats.md describes each file.
"""

import re
from pathlib import Path

from raygge.migrations import folder as migrations

FORMAT_VERSION = 3

# In OUT/NAME.
EXPERIMENT = "experiment.json"
STUDY = "study.db"
RECORDS = "records"
OUTLINE = "outline.json"
RESULT = "result.json"
CONFIG = "config.yaml"
BEST_CONFIG = "best.yaml"
BEST_CONFIGS = "best"
BEST_MODEL = "best.safetensors"
MODEL = "model.safetensors"
REPORT = "report"
CODE = "code"
ARTIFACTS = "artifacts"
RAY_LOG = "ray.log"
LOCK = ".lock"
LOCK_OWNER = ".owner"
FETCHED = ".fetched"
"""This marks a folder that came from a storage, and whose code the user may never have seen."""

# In STORAGE/NAME, which is the same folder unless --storage is given.
CHECKPOINTS = "checkpoints"
MARKER = ".raygge"
SNAPSHOT = "snapshot.zip"
LEASE = "driver.json"
STOP = ".stop"
"""While this is there, `raygge stop` on another machine waits for the driver to end."""

# In both. Workers write to the storage, and the folder takes a copy.
PREDICTIONS = "predictions"
# In both. The storage gets a copy with each snapshot.
STATUS = "status.json"
LOG = "driver.log"
"""What detached drivers have printed."""

# In OUT.
MLFLOW_STORE = "mlflow.db"

TRIAL_KEY = re.compile(r"trial-\d+-[0-9a-f]{8}")
STAGE_KEY = re.compile(r"stage-[0-9a-f]{12}")
RUN_KEY = re.compile(rf"{TRIAL_KEY.pattern}|(run|stage)-[0-9a-f]{{12}}")
EPOCH_FILE = re.compile(r"epoch-\d{5,}\.safetensors")
_CHECKPOINT = rf"({EPOCH_FILE.pattern}|{re.escape(MODEL)})"
PARTIAL_CHECKPOINT = re.compile(rf"\.{_CHECKPOINT}\.[0-9a-f]{{8}}\.partial")
"""The name of a checkpoint that was still being written when its worker died."""
CHECKPOINT_FILE = re.compile(rf"{_CHECKPOINT}|{PARTIAL_CHECKPOINT.pattern}")


def is_results_folder(path: Path) -> bool:
    return (path / EXPERIMENT).is_file() or (path / migrations.SETUP).is_file()


def stage_key(identity: str) -> str:
    """Return the name in `CHECKPOINTS` of a first stage that several runs share."""
    return f"stage-{identity}"


def predictions_file(key: str) -> str:
    """Return the name of the file in `PREDICTIONS` that holds a run's answers on test."""
    return f"{key}.parquet"


def epoch_file(epochs: int) -> str:
    """Return the name of the checkpoint that a run saves after this many epochs."""
    return f"epoch-{epochs:05}.safetensors"
