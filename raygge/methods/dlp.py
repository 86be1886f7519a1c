"""DLP: Jing et al., "Overcoming Language Priors in VQA via Decomposed Linguistic Representations"
(AAAI 2020).

The words e_t are split into the question's type, its object and its concept. The type may only
route the question and mask the answers, so it cannot choose among them.

    a      = softmax_t(w . e_t),  q_type = sum_t a_t e_t
    q_obj, q_con: the same with their own w, over the words with a_t < threshold
    v      = the regions, attended by q_obj
    P(yes) = sigmoid(q_con . v)
    P      = softmax_j(m_j (A_j . v)),  m_j = sigmoid(q_type . A_j),  A_j = GRU(answer j's words)

The loss sums those of a type classifier, the route, the mask and the answer. This follows the
paper; there is no code. Ours are the projection of v, the optimiser, keeping the lowest word when
all are filtered, and by default a mask loss that also pushes m down.
"""

from typing import ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones import Backbone, BackboneFactory
from raygge.backbones.layers import masked_softmax
from raygge.backbones.updn import pool
from raygge.config import Settings
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.data.text import tokenize
from raygge.data.vocabulary import Vocabulary, encode_names, positions
from raygge.methods.base import Method, Prediction, Step, TypeTable
from raygge.methods.own_network import Network, OwnNetwork


class Parts(NamedTuple):
    kind: Tensor  # (B, types); this and the next three are logits
    route: Tensor  # (B,)
    yes: Tensor  # (B,)
    mask: Tensor  # (B, C)
    match: Tensor  # (B, C) A_j . v
    attention: Tensor  # (B, K)


class Decomposer(Network):
    answer_tokens: Tensor

    def __init__(self, config: Backbone.Config, data: DataInfo) -> None:
        super().__init__(config, data)
        size, width, answers = config.embedding_size, config.hidden_size, data.vocabulary.answers
        self.phrases = nn.Linear(size, 3, bias=False)  # type, object and concept
        self.kind, self.route = nn.Linear(size, len(data.prior)), nn.Linear(size, 1)
        self.keys, self.query = nn.Linear(data.feature_size, width), nn.Linear(size, width)
        self.image = nn.Linear(data.feature_size, size)
        # Many words of the answers are in no question, and those get vectors of their own.
        known = positions(data.vocabulary.words)
        new = dict.fromkeys(w for answer in answers for w in tokenize(answer) if w not in known)
        words = Vocabulary([*new, *known], answers)
        self.answer_words = nn.Parameter(torch.randn(len(new), size))
        self.answer_gru = nn.GRU(size, size, batch_first=True)
        tokens = torch.from_numpy(encode_names(answers, words)).long()
        self.register_buffer("answer_tokens", tokens, persistent=False)

    def parts(self, inputs: Inputs, threshold: float) -> Parts:
        words = self.encoder.embed(inputs)
        real = inputs.tokens != self.encoder.pad_id
        scores = self.phrases(words).mT  # (B, 3, T)
        typing = scores[:, 0].softmax(1)  # The padding takes part, as the threshold supposes.
        lowest = typing.where(real, 2).amin(1, keepdim=True)
        left = real & ((typing < threshold) | (typing == lowest))
        q_type = pool(typing, words)
        q_object, q_concept = (masked_softmax(scores[:, 1:], left[:, None]) @ words).unbind(1)

        query = self.query(q_object) * self.query.out_features**-0.5
        relevance = (self.keys(inputs.features) @ query[..., None])[..., 0]
        attention = masked_softmax(relevance, inputs.region_mask)
        seen = self.image(pool(attention, inputs.features))
        table = torch.cat([self.answer_words, self.encoder.embedding.weight])
        spelt = F.embedding(self.answer_tokens, table, padding_idx=len(table) - 1)
        answers = self.answer_gru(spelt)[0][:, -1]  # (C, E)
        return Parts(
            self.kind(q_type),
            self.route(q_type)[:, 0],
            (q_concept * seen).sum(1),
            q_type @ answers.T,
            seen @ answers.T,
            attention,
        )


class DLP(OwnNetwork):
    """Split the question into type, object and concept, and let only the image pick the answer."""

    class Config(Method.Config):
        threshold: float = Field(0.1, gt=0, le=1)
        """A word with at least this share of the type's attention is no object or concept."""
        mask_loss: Literal["bce", "kl"] = "bce"
        """Binary cross-entropy with the type's answers in train, or the paper's term, which only
        raises the mask."""

    config: Config
    backbone: Decomposer
    paper: ClassVar[Settings] = {"train.epochs": 30}

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data, Decomposer)
        self.possible = TypeTable((data.prior > 0).float())

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        parts, labels = self.backbone.parts(batch.inputs, self.config.threshold), batch.labels
        is_yes_no, yes = self.yes_no(labels)
        possible, bce = self.possible(batch), F.binary_cross_entropy_with_logits
        if self.config.mask_loss == "bce":
            mask = bce(parts.mask, possible, reduction="none")
        else:
            mask = -possible * F.logsigmoid(parts.mask)
        logits = parts.mask.sigmoid() * parts.match
        others = labels * (1 - self.yes - self.no)
        wanted = others / others.sum(1, keepdim=True).clamp(min=1e-8)
        divergence = F.kl_div(self.among_others(logits), wanted, reduction="none").sum(1)
        losses = {
            "loss_type": F.cross_entropy(parts.kind, batch.question_types),
            "loss_route": bce(parts.route, is_yes_no, labels.amax(1).sign()),
            "loss_mask": ((1 - is_yes_no) * mask.sum(1)).mean(),
            "loss_answer": bce(parts.yes, yes, is_yes_no) + ((1 - is_yes_no) * divergence).mean(),
        }
        step.log(**losses)
        step.update(torch.stack([*losses.values()]).sum(), "model")
        return self.routed(parts.route, parts.yes, logits)

    def predict(self, inputs: Inputs) -> Prediction:
        parts = self.backbone.parts(inputs, self.config.threshold)
        logits = parts.mask.sigmoid().round(decimals=1) * parts.match
        return Prediction(self.routed(parts.route, parts.yes, logits), parts.attention)
