"""A Hugging Face model as the text encoder. A question is the mean of its pieces' last states.

Models are loaded with `transformers`, and no code from their files is run.
"""

import bisect
import contextlib
import functools
import inspect
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from raygge.backbones.pinned import Pinned, locate, missing_extra
from raygge.backbones.text import TextEncoder, TextSettings
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo
from raygge.data.text import tokenize
from raygge.data.vocabulary import Vocabulary, positions
from raygge.errors import InputError

Load = Callable[[Pinned], Any]

_LONGEST = 64  # pieces
_ROWS = 8  # questions in each pass of a frozen model
_REMEMBERED_BYTES = 2**28
_CHUNK = re.compile(r"\S+")


@functools.lru_cache(maxsize=8)
def load_config(source: Pinned) -> Any:
    return _from_pretrained("AutoConfig", source)


@functools.lru_cache(maxsize=8)
def _load_tokenizer(source: Pinned) -> Any:
    found = _from_pretrained("AutoTokenizer", source)
    # Without its files, a tokenizer is still built, and knows only its special pieces.
    if not found.is_fast or len(found) <= len(found.all_special_ids):
        raise InputError(f"{source.name} has no usable tokenizer. Save one beside the model.")
    return found


def load_model(source: Pinned) -> Any:
    """Return a new copy in float32. Loading leaves the run's random draws as they were."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # for layers that the files lack, such as a pooler
        return _from_pretrained("AutoModel", source, dtype=torch.float32)


def text_model(source: Pinned) -> Any:
    """Return the part of a model that reads text."""
    whole = load_model(source)
    found = whole.get_encoder() if whole.config.is_encoder_decoder else whole
    found = getattr(found, "text_model", found)
    if "input_ids" not in inspect.signature(found.forward).parameters:
        raise InputError(f"{source.name} does not read text, so it cannot be a text encoder.")
    return found


def _from_pretrained(kind: str, source: Pinned, **options: Any) -> Any:
    try:
        import transformers
    except ImportError:
        raise missing_extra(source.name) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = locate(source)
    try:
        return getattr(transformers, kind).from_pretrained(
            folder, trust_remote_code=False, **options
        )
    except MemoryError:
        raise
    except Exception as error:  # Each file format has errors of its own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load {source.name}: {reason}") from None


class Reading(NamedTuple):
    """One question as a model's tokenizer cuts it into pieces."""

    ids: tuple[int, ...]
    slots: tuple[tuple[int, ...], ...]
    """For each piece, its places in `inputs.tokens`. A special piece or a mark has none."""


class _Reader:
    """Reads each question as it was written, unless a method has edited its tokens."""

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary, longest: int) -> None:
        self._tokenizer, self._longest = tokenizer, longest
        self._vocabulary, self._ids = vocabulary, positions(vocabulary.words)

    def read(self, inputs: Inputs) -> list[Reading]:
        rows = inputs.tokens.tolist()
        texts: Sequence[str | None] | None = inputs.texts
        if texts is None or len(texts) != len(rows):  # A method may have picked or repeated rows.
            texts = [None] * len(rows)
        spelt = [self._spelt(tokens, text) for tokens, text in zip(rows, texts, strict=True)]
        cut = self._tokenizer(
            [text for text, _ in spelt],
            truncation=True,
            max_length=self._longest,
            return_offsets_mapping=True,
        )
        pieces = zip(spelt, cut["input_ids"], cut["offset_mapping"], strict=True)
        return [_reading(text, slots, ids, offsets) for (text, slots), ids, offsets in pieces]

    def _spelt(self, tokens: list[int], text: str | None) -> tuple[str, list[tuple[int, ...]]]:
        """Return what to read, and the places of each of its parts between spaces."""
        pad, width = self._vocabulary.pad_id, len(tokens)
        if text is not None:
            parts = [tokenize(chunk) for chunk in text.split()]
            ids = [self._ids.get(word, pad) for words in parts for word in words][:width]
            padding = width - len(ids)
            if [pad] * padding + ids == tokens:  # No method has edited them.
                ends = (padding + np.cumsum([0, *map(len, parts)])).clip(max=width).tolist()
                return text, [tuple(range(*pair)) for pair in itertools.pairwise(ends)]
        left = [place for place, token in enumerate(tokens) if token != pad]
        return " ".join(self._vocabulary.words[tokens[p]] for p in left), [(p,) for p in left]


def _reading(
    text: str, slots: list[tuple[int, ...]], ids: list[int], offsets: list[tuple[int, int]]
) -> Reading:
    """Give each piece the `slots` of the part of `text`, between spaces, in which it ends."""
    if not ids:  # A tokenizer with no special pieces gives nothing for an empty text.
        return Reading((0,), ((),))
    starts, found = [chunk.start() for chunk in _CHUNK.finditer(text)], []
    for start, end in offsets:
        is_word = any(character.isalnum() for character in text[start:end])
        found.append(slots[bisect.bisect(starts, end - 1) - 1] if is_word else ())
    return Reading(tuple(ids), tuple(found))


def _alignment(readings: list[Reading], words: int) -> np.ndarray:
    """Return (B, pieces, T), which is 1 where a piece spells a part of a word."""
    found = np.zeros((len(readings), max(len(own.ids) for own in readings), words), np.float32)
    for row, reading in enumerate(readings):
        for piece, slots in enumerate(reading.slots):
            found[row, piece, list(slots)] = 1
    return found


class PretrainedText(TextEncoder):
    """A Hugging Face encoder. A frozen model is no part of it, and is neither saved nor copied."""

    def __init__(
        self, settings: TextSettings, data: DataInfo, load: Load, longest: int = _LONGEST
    ) -> None:
        super().__init__()
        assert settings.model
        self._settings, self._source, self._load = settings, settings.model, load
        self._reader = _Reader(_load_tokenizer(self._source), data.vocabulary, longest)
        self.model = None if settings.freeze_text else load(self._source)
        # This follows the module's device and type, which a frozen model must then take too.
        self.register_buffer("_like", torch.zeros(()), persistent=False)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.model is not None and not self._settings.text_dropout:
            self.model.eval()
        return self

    def pretrained(self) -> list[nn.Parameter]:
        return [] if self.model is None else [*self.model.parameters()]

    def embed(self, inputs: Inputs) -> Tensor:
        if inputs.word_embeddings is not None:
            return inputs.word_embeddings
        return self._word_vectors(self._reader.read(inputs), inputs).requires_grad_()

    def states(self, inputs: Inputs) -> tuple[Tensor, Tensor, list[Reading]]:
        """Return each piece's last state (B, pieces, H), which is 0 in the padding, and a mask."""
        readings = self._reader.read(inputs)
        ids, mask = self._padded(readings)
        with self._moved_words(readings, inputs):
            if self.model is None and inputs.word_embeddings is None and not ids.is_cuda:
                found = self._frozen.remembered([reading.ids for reading in readings])
            else:
                found = self._body(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return found * mask[..., None], mask, readings

    def by_word(self, pieces: Tensor, readings: list[Reading], inputs: Inputs) -> Tensor:
        """Return the mean of each word's pieces (B, T, H)."""
        spells = pieces.new_tensor(_alignment(readings, inputs.tokens.shape[1])).mT
        return spells @ pieces / spells.sum(2, keepdim=True).clamp(min=1)

    @property
    def _frozen(self) -> "_Frozen":
        like = self.get_buffer("_like")
        return _frozen(self._source, self._load, like.device, like.dtype)

    @property
    def _body(self) -> Any:
        return self._frozen.model if self.model is None else self.model

    @property
    def _first_layer(self) -> nn.Module:
        # After its normalisation, if it has one: before that, each word's gradient sums to 0.
        return getattr(self._body, "embeddings", None) or self._body.get_input_embeddings()

    def _padded(self, readings: list[Reading]) -> tuple[Tensor, Tensor]:
        longest, device = max(len(own.ids) for own in readings), self.get_buffer("_like").device
        rows = [[*own.ids, *[-1] * (longest - len(own.ids))] for own in readings]
        ids = torch.tensor(rows, device=device)
        return ids.clamp(min=0), ids >= 0

    @torch.no_grad()
    def _word_vectors(self, readings: list[Reading], inputs: Inputs) -> Tensor:
        layer = self._first_layer
        mode = layer.training
        pieces = layer.eval()(self._padded(readings)[0])
        layer.train(mode)
        return self.by_word(pieces, readings, inputs)

    @contextlib.contextmanager
    def _moved_words(self, readings: list[Reading], inputs: Inputs) -> Iterator[None]:
        """Move each piece as far as `inputs.word_embeddings` has moved its word."""
        given = inputs.word_embeddings
        if given is None:
            yield
            return
        spells = given.new_tensor(_alignment(readings, given.shape[1]))
        moved = spells @ (given - self._word_vectors(readings, inputs))
        hook = self._first_layer.register_forward_hook(lambda layer, ids, pieces: pieces + moved)
        with hook, sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no second derivative.
            yield


class MeanPooled(PretrainedText):
    """Gives the whole question's state, and before it each word's if the backbone reads those."""

    def __init__(
        self, settings: TextSettings, data: DataInfo, hidden_size: int, every_word: bool
    ) -> None:
        super().__init__(settings, data, text_model)
        self._every_word = every_word
        self.projection = nn.Linear(self._body.config.hidden_size, hidden_size)

    def forward(self, inputs: Inputs) -> Tensor:
        pieces, mask, readings = self.states(inputs)
        found = (pieces.sum(1) / mask.sum(1, keepdim=True))[:, None]
        if self._every_word:
            found = torch.cat([self.by_word(pieces, readings, inputs), found], 1)
        # Models differ widely in the scale of their states, and a GRU's lie within -1 and 1.
        return self.projection(F.rms_norm(found, found.shape[2:], eps=1e-12)).tanh()


class _Frozen:
    """A model that all runs of a process share, and what it has already read."""

    def __init__(self, model: Any) -> None:
        self.model = model.requires_grad_(False).eval()
        self._known: dict[tuple[int, ...], Tensor] = {}
        self._bytes = 0

    @torch.no_grad()
    def remembered(self, questions: list[tuple[int, ...]]) -> Tensor:
        """Return the states (B, pieces, H).

        New questions go through in batches of one shape for each length, so that no rounding
        depends on what was known before. A resumed run is then still exact.
        """
        new: defaultdict[int, list[tuple[int, ...]]] = defaultdict(list)
        for ids in dict.fromkeys(ids for ids in questions if ids not in self._known):
            new[len(ids)].append(ids)
        found: dict[tuple[int, ...], Tensor] = {}
        for alike in new.values():
            for start in range(0, len(alike), _ROWS):
                rows = torch.tensor((alike[start : start + _ROWS] * _ROWS)[:_ROWS])
                states = self.model(input_ids=rows, attention_mask=torch.ones_like(rows))
                for ids, own in zip(alike[start:], states.last_hidden_state, strict=False):
                    found[ids] = own.clone()
        if self._bytes < _REMEMBERED_BYTES:
            self._known |= found
            self._bytes += sum(own.nbytes for own in found.values())
        each = [found[ids] if ids in found else self._known[ids] for ids in questions]
        return nn.utils.rnn.pad_sequence(each, batch_first=True)


@functools.lru_cache(maxsize=2)
def _frozen(source: Pinned, load: Load, device: torch.device, dtype: torch.dtype) -> _Frozen:
    return _Frozen(load(source).to(device, dtype))
