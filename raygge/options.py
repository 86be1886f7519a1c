"""The options that commands take as one object. Each field is a flag, and its text is the help."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from raygge.errors import InputError

_WHAT = Parameter(group=Group("Data and settings", sort_key=1))
_WHERE = Parameter(group=Group("Results", sort_key=2))
_HOW = Parameter(group=Group("Hardware", sort_key=3))

Where = str | os.PathLike[str]
"""A path or a URI, as the Python API takes it."""

Repeatable = Annotated[tuple[str, ...], Parameter(show_default=False)]
Code = Annotated[
    Repeatable,
    Parameter(help="A file or module of outside code that you trust to run; repeatable."),
]
Data = Annotated[
    str | None,
    Parameter(
        help="An imported dataset: a folder or an s3:// URI. The default is the built-in one."
    ),
]
DryRun = Annotated[bool, Parameter(help="Check everything, print the plan and its cost, and stop.")]
TrackingUri = Annotated[
    str | None,
    _WHERE,
    Parameter(help="An MLflow server or database. MLFLOW_TRACKING_URI sets it too."),
]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([smhd])\s*", re.IGNORECASE)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _Hardware:
    gpus_per_worker: Annotated[float | None, _HOW] = None
    """A fraction packs several runs on a card. The default is measured; 0 asks for CPUs."""
    concurrency: Annotated[int | None, _HOW] = None
    """Runs at once. The default fills the hardware."""
    address: Annotated[str | None, _HOW] = None
    """A Ray cluster's HOST:PORT, auto or local. The default joins a running one, or starts one."""


@dataclass(frozen=True, kw_only=True)
class _Leaving:
    detach: Annotated[bool, _HOW] = False
    """Check the input, start the work so that it outlives the terminal, and return."""
    down_when_done: Annotated[bool, _HOW] = False
    """On an AWS head, end every instance once the results are in the bucket, even on failure."""


@dataclass(frozen=True, kw_only=True)
class _TimeLimits:
    time_budget: str | None = None
    """End within this time, such as 2h, with the retraining done."""
    trial_timeout: str | None = None
    """Fail a run that finishes no epoch for this long, such as 30m."""

    def limits(self) -> dict[str, float]:
        """Return the seconds of each limit that was given."""
        given = {"time_budget": self.time_budget, "trial_timeout": self.trial_timeout}
        return {name: _seconds(name, text) for name, text in given.items() if text is not None}


@dataclass(frozen=True, kw_only=True)
class Options(_Hardware):
    """The options that mean the same in every command."""

    data: Annotated[Data, _WHAT] = None
    preset: Annotated[Repeatable, _WHAT] = ()
    """paper, released or small; repeatable. Default: paper from 20,000 questions, else small."""
    set: Annotated[Repeatable, _WHAT] = ()
    """PATH=VALUE: override a setting, or pin a searched one; repeatable."""
    seed: Annotated[int | None, _WHAT] = None
    """The master seed. The default is 0."""
    dev_from_test: Annotated[float | None, _WHAT] = None
    """The share of test images, such as 0.05, to choose on. They leave every test figure."""
    out: Annotated[Path, _WHERE] = Path("runs")
    """Results go to OUT/NAME, and MLflow's store to OUT/mlflow.db."""
    name: Annotated[str | None, _WHERE] = None
    """The default ends in a hash of the request, so the same command resumes."""
    storage: Annotated[str | None, _WHERE, Parameter(env_var="RAYGGE_STORAGE")] = None
    """A shared folder or an s3:// URI for checkpoints and snapshots. The default is OUT."""
    tracking_uri: TrackingUri = None
    workers: Annotated[int, _HOW] = 1
    """Workers for each run. Two or more run under Ray Train."""

    def __post_init__(self) -> None:
        check_count("--workers", self.workers, 1)
        check_count("--concurrency", self.concurrency, 1)
        gpus = self.gpus_per_worker
        if gpus and not 0.01 <= gpus <= 1:
            raise InputError(
                f"--gpus-per-worker must be 0, or from 0.01 to 1, not {gpus:g}. A worker uses one "
                "card; for more cards in each run, raise --workers."
            )
        if gpus and gpus < 1 and self.workers > 1:
            raise InputError(
                "NCCL cannot put two workers of one run on the same card. Use a fractional "
                "--gpus-per-worker with one worker, or whole cards with several."
            )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(_Leaving, Options):
    method: str | None = None
    """A name from `raygge list`, or FILE.py:Class. It may come from --config instead."""
    backbone: str | None = None
    """A name from `raygge list`, or FILE.py:Class. The default is updn."""
    config: Path | None = None
    """A YAML file of settings, such as a sweep's best.yaml."""
    code: Code = ()
    dry_run: DryRun = False


@dataclass(frozen=True, kw_only=True)
class SearchOptions(_TimeLimits, _Leaving, Options):
    trials: int | None = None
    """How many trials each space gets. The default is the fewest that any asks for."""
    seeds: int = 3
    """Fresh seeds for the retraining. With 0, `tune` skips it."""
    objective: Annotated[
        Repeatable,
        Parameter(
            help="The metric to optimise. Two give a Pareto front. The default is dev/accuracy "
            "with a dev split, val/contrary where only test is shifted, and else val/accuracy."
        ),
    ] = ()
    dry_run: DryRun = False


@dataclass(frozen=True, kw_only=True)
class TuneOptions(SearchOptions):
    space: str
    """A name from `raygge list`, or a YAML file."""
    oracle: bool = False
    """Allow a test/ objective. Every output then says so."""
    require: Repeatable = ()
    """A bound that the winner must keep, such as "val/accuracy>=45"; repeatable."""
    finalists: int = 0
    """Train this many of the best trials on two more seeds, and pick on their means."""
    from_: Annotated[Repeatable, Parameter(name="--from")] = ()
    """A results folder whose trials count as done where they fit this space; repeatable."""


@dataclass(frozen=True, kw_only=True)
class CompareOptions(SearchOptions):
    space: tuple[str, ...]
    """A name from `raygge list`, or a YAML file; repeatable. The baseline's is added."""


@dataclass(frozen=True, kw_only=True)
class AblateOptions(_Leaving, Options):
    study: str
    """A name from `raygge list`, or a YAML file."""
    seeds: int = 3
    """How many seeds each row gets."""
    config: Path | None = None
    """Settings for the rows to start from, such as a sweep's best.yaml."""
    code: Code = ()
    reproduce: bool = False
    """Train on all of train, as the papers do. There are then no val scores."""
    skip: Repeatable = ()
    """The name of a row to leave out; repeatable."""
    dry_run: DryRun = False


@dataclass(frozen=True, kw_only=True)
class ResumeOptions(_TimeLimits, _Leaving, _Hardware):
    """A count, a time limit, a place or a share of hardware that is not given stays as it was.

    `address`, `detach`, `down_when_done` and `dry_run` hold only for the start that gives them.
    """

    trials: int | None = None
    """How many trials each search gets in all."""
    seeds: int | None = None
    """How many seeds each row gets."""
    data: Annotated[str | None, _WHAT] = None
    """Where the dataset is now, if it has moved."""
    code: Code = ()
    out: Annotated[Path, _WHERE] = Path("runs")
    """Where to put a folder that is fetched from a storage."""
    tracking_uri: TrackingUri = None
    workers: Annotated[int | None, _HOW] = None
    """Workers for each run."""
    dry_run: DryRun = False


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class AwsOptions:
    region: str
    """The region of the cluster and the bucket, such as us-east-1."""
    bucket: str
    """The name of an S3 bucket of yours, for checkpoints and snapshots."""
    name: Annotated[
        str | None,
        Parameter(
            help='The cluster\'s name, which gets "raygge-" in front unless it starts with '
            '"raygge". The default is the one in --out, or else one that is yours alone.'
        ),
    ] = None
    instance_type: str = "g5.4xlarge"
    """The workers' type. They are spot instances."""
    max_workers: int = 4
    """The most workers that may run at once. This caps the bill."""
    out: Path = Path("my-cluster.yaml")
    """The file to write. One that you wrote or edited is never replaced."""
    grant: bool = False
    """Make the IAM roles that the cluster lacks. Without this, nothing in the account changes."""


def as_flags(name: str, value: object) -> list[str]:
    """Return the arguments that give an option this value. A list repeats the flag."""
    if value is None or value is False:
        return []
    flag = "--" + name.rstrip("_").replace("_", "-")
    if value is True:
        return [flag]
    return [f"{flag}={item}" for item in (value if isinstance(value, list) else [value])]


def check_count(flag: str, count: int | None, fewest: int) -> None:
    if count is not None and count < fewest:
        raise InputError(f"{flag} must be {fewest} or more, not {count}.")


def _seconds(name: str, given: str) -> float:
    seconds = sum(float(count) * _UNITS[unit.lower()] for count, unit in _PART.findall(given))
    if _PART.sub("", given) or not 0 < seconds < math.inf:
        raise InputError(
            f"--{name.replace('_', '-')} {given!r}: give a time above 0 with its unit (s, m, h or "
            "d), such as 30m, 1.5h or 1d12h."
        )
    return seconds


Images = Literal["own", "shuffled"]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class EvaluateOptions:
    data: Data = None
    split: Repeatable = ()
    """train, val, dev, test or test/NAME; repeatable. The default is all but train."""
    images: Images = "own"
    """With shuffled, each question gets another image of its split."""
    code: Code = ()
    official_evaluator: Literal["2021", "legacy"] = "2021"
    """The version of the official VQA accuracy."""
    cgd_attention_threshold: float = 0.2
    """A region is attended if its attention is above this."""
    cgd_right_threshold: float = 0.6
    """A prediction is right if its soft score is at least this."""
    cgd_hint_fraction: float = 0.5
    """A region is relevant if its hint is at least this share of the highest."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    data: Data = None
    split: str = "test"
    """The questions to answer: train, val, dev, test or test/NAME."""
    out: Path | None = None
    """The result file, or a folder for it. The default is results.json."""
    format: Literal["vqa", "gqa", "vizwiz"] | None = None
    """The benchmark that scores the file. The default is VQA's layout, with the data's own ids."""
    question: str | None = None
    """Answer only this question."""
    image: str | None = None
    """Its image: a file, or the id of an image in --data."""
    top: int = 5
    """How many answers to print for it."""
    draw: Path | None = None
    """Draw the attended regions into this .png or .jpg file."""
    image_model: str | None = None
    """Where the training data's image model is now, if it has moved."""
    code: Code = ()

    def __post_init__(self) -> None:
        if self.question is None and (self.image or self.draw):
            raise InputError("--image and --draw go with --question.")
        if self.question is not None and (self.out or self.format):
            flag = "--out" if self.out else "--format"
            raise InputError(f"{flag} is for a whole split. For one question, use --json.")
        check_count("--top", self.top, 1)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class InspectOptions:
    row: str | None = None
    """The name of a row or a control. The default is the table's first row."""
    against: str | None = None
    """Another row or control, to compare with question by question."""
    by: str = "answer_type"
    """Group by answer_type, question_type, truth, image, question, or a field of --keep."""
    split: str = "test"
    """test or test/NAME."""
    seed: int | None = None
    """Only this seed. The default is the mean of all, and the questions of the first."""
    limit: int | None = None
    """How many questions each list has. The default is 10, and --json has no limit."""
    data: str | None = None
    """The dataset, if it is no longer where the folder's command found it."""

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 0:
            raise InputError(f"--limit {self.limit}: choose 0 or more.")


Paths = Annotated[tuple[Path, ...], Parameter(consume_multiple=True, show_default=False)]
Texts = Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)]
ValBy = Literal["images", "groups"]
ListMeaning = Literal["votes", "alternatives"]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    out: str | Path
    """The folder for the dataset, or an s3:// URI."""
    train: Paths = ()
    """Questions and annotations, in JSON, CSV, Parquet or Arrow. A path may hold several splits."""
    val: Paths = ()
    """The dataset's own validation questions. Without them, val is carved from train."""
    dev: Paths = ()
    """Validation questions with shifted priors, on which a search then chooses."""
    test: Paths = ()
    """Files of test questions, with or without annotations."""
    test_set: Texts = ()
    """NAME=FILE: one more test set, of questions or ids. Without --train, it is added to --out."""
    test_ids: Path | None = None
    """The ids that become test, from --train and --test pooled. Rebuilds VQA-CP."""
    field: Texts = ()
    """FIELD=NAME, as in question=prompt. NAME is a key, a dotted path or a column's number."""
    answers: ListMeaning | None = None
    """Whether a list holds votes, or answers of which any is right. The default is detected."""
    keep: Texts = ()
    """More keys or columns of each question to store, for `raygge inspect --by`."""
    features: Paths = ()
    """Region features: TSV, HDF5, folders of .pth, .npz or .npy files, or COCO's instances."""
    images: Path | None = None
    """A folder or Parquet file of images, from which to extract a 6 x 6 grid of features."""
    image_model: str | None = None
    """The model for images: a Hugging Face name or a folder. Default: facebook/dinov2-small."""
    dtype: Literal["float32", "float16"] = "float32"
    """How features are stored. float16 halves their size."""
    drop_missing: bool = False
    """Leave out questions with no usable image, and any number of flawed records."""
    hints: Paths = ()
    """Pickle or JSON files that give each question's relevance of each region."""
    glove: Path | None = None
    """Word vectors in GloVe's text format."""
    nouns: bool = False
    """Mark the nouns of each question, for method.hqd_keep_nouns."""
    val_fraction: float = 0.1
    """The share of train that becomes validation."""
    val_by: ValBy = "images"
    """Hold out whole images, or whole (question type, answer) groups."""
    seed: int = 0
    """Decides what is held out."""
    allow_overlap: bool = False
    """Accept a test that is mostly train, and let val have questions that test has too."""
    shift: Literal["yes", "no"] | None = None
    """Whether test's priors differ from train's by design. The default is measured."""
    min_answer_count: int | None = None
    """Drop rarer answers. The default is 9 for annotators' votes, and otherwise 1."""
    max_question_length: int = 14
    """Keep this many tokens of each question."""
    normalize_annotator_answers: bool = False
    """Normalise each annotator's answer before scoring it."""
    question_vocab_splits: Literal["all", "train"] | None = None
    """Take the words from all questions, or from train. The default is train, without --glove."""
    overwrite: bool = False
    """Replace a dataset, or a test set, that is already in --out."""

    def __post_init__(self) -> None:
        if not 0 <= self.val_fraction < 1:
            raise InputError(f"--val-fraction {self.val_fraction}: choose at least 0, under 1.")
        if self.min_answer_count is not None and self.min_answer_count < 1:
            raise InputError(f"--min-answer-count {self.min_answer_count}: choose 1 or more.")
        if not 1 <= self.max_question_length <= 1000:
            raise InputError(f"--max-question-length {self.max_question_length}: choose 1 to 1000.")
