"""The options of an import, for the command line and the API. This module loads quickly."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from raygge.errors import InputError

Paths = Annotated[tuple[Path, ...], Parameter(consume_multiple=True, show_default=False)]
Texts = Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)]
ValBy = Literal["images", "groups"]
ListMeaning = Literal["votes", "alternatives"]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    out: Path
    """The folder for the dataset."""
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
