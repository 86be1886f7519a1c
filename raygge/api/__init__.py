"""raygge for scripts and notebooks, and the base classes of your own methods and backbones.

These names and those of `raygge.testing` are the public ones. Every other module is internal, and
may change in any release. docs/api.md has examples.
"""

from raygge.api.commands import (
    ablate,
    aws,
    compare,
    delete,
    export,
    import_data,
    logs,
    report,
    resume,
    train,
    tune,
)
from raygge.api.frames import load_predictions, load_results, load_trials
from raygge.api.model import Model, evaluate_rows, load_model
from raygge.backbones import Backbone, BackboneFactory, Output
from raygge.commands.detaching import stop
from raygge.commands.status import list_results, status
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.errors import InputError, RunError
from raygge.methods import (
    Answered,
    EpochPlan,
    Group,
    Method,
    Prediction,
    SingleStep,
    Stage,
    Step,
    TypeTable,
)
from raygge.methods.losses import binary_cross_entropy, cross_entropy
from raygge.options import Options

__all__ = [
    "Answered",
    "Backbone",
    "BackboneFactory",
    "Batch",
    "DataInfo",
    "EpochPlan",
    "Group",
    "InputError",
    "Inputs",
    "Method",
    "Model",
    "Options",
    "Output",
    "Prediction",
    "RunError",
    "SingleStep",
    "Stage",
    "Step",
    "TypeTable",
    "ablate",
    "aws",
    "binary_cross_entropy",
    "compare",
    "cross_entropy",
    "delete",
    "evaluate_rows",
    "export",
    "import_data",
    "list_results",
    "load_model",
    "load_predictions",
    "load_results",
    "load_trials",
    "logs",
    "report",
    "resume",
    "status",
    "stop",
    "train",
    "tune",
]
