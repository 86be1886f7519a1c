"""GVQA: Agrawal et al., "Don't Just Assume; Look and Answer: Overcoming Priors for Visual Question
Answering" (CVPR 2018).

What is in the image and what kind of answer is asked for are found apart, and only then joined.

    route     question classifier: whether it is a yes/no question
    seen      visual concept classifier (VCC): the image, attended by the question without its type
    cluster   answer cluster predictor (ACP), on the question
    asked     concept extractor (CE): the concept of a yes/no question
    answer  = MLP(tanh(seen * cluster)),  yes = MLP(tanh(seen * asked))

The first three train in one stage, and the rest in a second, with the first three fixed. The
network follows the authors' inference code. Their training code, concept list and part-of-speech
rules were never released, so these are ours: the concepts are the answers other than yes and no,
all of them are clustered, and a yes/no question asks about its last word that is a concept.
"""

import dataclasses
import functools
import itertools
import warnings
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
from raygge.data.vocabulary import encode_names, encode_text, positions
from raygge.methods.base import Group, Method, Prediction, Stage, Step
from raygge.methods.own_network import Network, OwnNetwork

_READER_SIZE = 200


class Concepts(NamedTuple):
    route: Tensor  # (B,); all three are logits
    seen: Tensor  # (B, C)
    cluster: Tensor  # (B, clusters)
    attention: Tensor  # (B, K)


class _Reader(nn.Module):
    """Word vectors, a linear layer and an LSTM, whose last state it gives."""

    def __init__(self, size: int, width: int, dropout: float) -> None:
        super().__init__()
        inner = min(_READER_SIZE, width)
        self.words = nn.Sequential(nn.Linear(size, inner), nn.Dropout(dropout))
        self.lstm = nn.LSTM(inner, width, batch_first=True)

    def forward(self, words: Tensor) -> Tensor:
        return self.lstm(self.words(words))[0][:, -1]


class _Hop(nn.Module):
    """Additive attention over the regions."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.regions, self.query = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.score = nn.Sequential(nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1, bias=False))

    def forward(self, regions: Tensor, query: Tensor, mask: Tensor | None) -> Tensor:
        scores = self.score(self.regions(regions) + self.query(query)[:, None])
        return masked_softmax(scores[..., 0], mask)


class ConceptFinder(Network):
    openings: Tensor  # (types + 1, T) each type's tokens from the left; the last row is for none

    def __init__(self, config: Backbone.Config, data: DataInfo, clusters: int) -> None:
        super().__init__(config, data)
        size, width, dropout = config.embedding_size, config.hidden_size, config.classifier_dropout
        narrow = max(1, width // 2)
        self.route = nn.Sequential(_Reader(size, width, dropout), nn.Linear(width, 1))
        self.cluster = nn.Sequential(_Reader(size, narrow, dropout), nn.Linear(narrow, clusters))
        self.query = _Reader(size, width, dropout)
        self.regions = nn.Sequential(nn.Linear(data.feature_size, width), nn.Tanh())
        self.hops = nn.ModuleList(_Hop(width, config.attention_dropout) for _ in range(2))
        self.seen = _mlp(dropout, width, 2 * width, data.num_answers)
        names = [name or "" for name in data.question_types]
        tokens, lengths = encode_text([*names, ""], data.vocabulary)
        rows = [torch.from_numpy(own).roll(int(n)) for own, n in zip(tokens, lengths, strict=True)]
        self.register_buffer("openings", torch.stack(rows).long(), persistent=False)

    def without_type(self, inputs: Inputs) -> Inputs:
        assert inputs.question_types is not None
        tokens, pad = inputs.tokens, self.encoder.pad_id
        places = ((tokens != pad).cumsum(1) - 1).clamp(min=0)
        is_spelt = tokens == self.openings[inputs.question_types].gather(1, places)
        is_opening = (is_spelt | (tokens == pad)).cumprod(1).bool()
        return dataclasses.replace(inputs, tokens=tokens.masked_fill(is_opening, pad))

    def concepts(self, inputs: Inputs) -> Concepts:
        words, mask = self.encoder.embed(inputs), inputs.region_mask
        query = self.query(self.encoder.embed(self.without_type(inputs)))
        regions = self.regions(inputs.features)
        query = query + pool(self.hops[0](regions, query, mask), regions)
        attention = self.hops[1](regions, query, mask)
        # The second hop gives the image alone, so the question cannot name a concept.
        seen = self.seen(pool(attention, regions))
        return Concepts(self.route(words)[:, 0], seen, self.cluster(words), attention)


class GVQA(OwnNetwork):
    """Recognise concepts in the image, and let the question choose only among their clusters."""

    class Config(Method.Config):
        concept_epochs: int = Field(20, ge=1)
        """Epochs of the first three modules, which come before `train.epochs` of the others."""
        clusters: int = Field(50, ge=1)
        """The most clusters that k-means makes of the answers."""
        combine: Literal["product", "sum"] = "product"
        """How what is seen meets what is asked. The authors' code multiplies."""

        def stages(self) -> list[Stage]:
            return [Stage("concepts", self.concept_epochs), Stage("answers")]

    config: Config
    backbone: ConceptFinder
    cluster_of: Tensor  # (C,)
    concept_of: Tensor  # (words + 1,) the answer that each word is, or C
    paper: ClassVar[Settings] = {"backbone.hidden_size": 512, "backbone.attention_dropout": 0.5}

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        return {"method.concept_epochs": settings["train.epochs"]}

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        build = functools.partial(ConceptFinder, clusters=config.clusters)
        super().__init__(config, make_backbone, data, build)
        sizes, count = make_backbone.config, data.num_answers
        width, dropout = sizes.hidden_size, sizes.classifier_dropout
        self.answering = nn.ModuleDict(
            {
                "asked": _mlp(dropout, sizes.embedding_size, 2 * width, count),
                "answer": _mlp(dropout, count, 2 * width, 2 * width, count),
                "yes": _mlp(dropout, count, max(1, width // 2), 1),
            }
        )
        self.register_buffer("cluster_of", cluster_answers(data, config.clusters))
        concepts = positions(data.vocabulary.answers) | {"yes": count, "no": count}
        found = [concepts.get(word, count) for word in data.vocabulary.words]
        self.register_buffer("concept_of", torch.tensor([*found, count]), persistent=False)

    def groups(self) -> dict[str, Group]:
        return {"concepts": Group(self.backbone), "answers": Group(self.answering)}

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        labels, bce = batch.labels, F.binary_cross_entropy_with_logits
        is_yes_no, yes = self.yes_no(labels)
        others = labels * (1 - self.yes - self.no) * (1 - is_yes_no[:, None])
        if step.stage == "concepts":
            found = self.backbone.concepts(batch.inputs)
            present = self.present(batch.inputs, others, is_yes_no * (yes < 0.5))
            # The other concepts of a present one's cluster are absent. The rest are unknown.
            judged = self.by_cluster(present).sign()[:, self.cluster_of] * (1 - self.yes - self.no)
            losses = {
                "loss_route": bce(found.route, is_yes_no, labels.amax(1).sign()),
                "loss_seen": bce(found.seen, present, judged, reduction="sum") / len(labels),
                "loss_cluster": F.cross_entropy(found.cluster, self.by_cluster(others)),
            }
            logits = found.seen
        else:
            with torch.no_grad():
                found = self.backbone.eval().concepts(batch.inputs)
            verdict, logits = self.answers(batch.inputs, found)
            losses = {
                "loss_yes": bce(verdict, yes, is_yes_no),
                "loss_answer": -(others * self.among_others(logits)).sum(1).mean(),
            }
        step.log(**losses)
        step.update(torch.stack([*losses.values()]).sum(), step.stage)
        return logits

    def predict(self, inputs: Inputs) -> Prediction:
        found = self.backbone.concepts(inputs)
        return Prediction(self.routed(found.route, *self.answers(inputs, found)), found.attention)

    def answers(self, inputs: Inputs, found: Concepts) -> tuple[Tensor, Tensor]:
        """Return the logits of yes (B,), and of the other answers (B, C)."""
        join = torch.mul if self.config.combine == "product" else torch.add
        seen, wanted = found.seen.sigmoid(), found.cluster.softmax(1)[:, self.cluster_of]
        asked = self.answering["asked"](self.asked_about(inputs)).tanh()
        verdict = self.answering["yes"](join(seen, asked).tanh())[:, 0]
        return verdict, self.answering["answer"](join(seen, wanted).tanh())

    def asked_about(self, inputs: Inputs) -> Tensor:
        """Return the vector of the last word that is a concept, or else of the last word."""
        tokens = self.backbone.without_type(inputs).tokens
        is_concept = self.concept_of[tokens] < len(self.cluster_of)
        last = tokens.shape[1] - 1 - is_concept.flip(1).long().argmax(1, keepdim=True)
        return self.backbone.encoder.embedding(tokens.gather(1, last)[:, 0]).detach()

    def present(self, inputs: Inputs, answers: Tensor, denied: Tensor) -> Tensor:
        """Return the concepts (B, C) in the answers, and in a question that is not answered no."""
        named = self.concept_of[self.backbone.without_type(inputs).tokens]
        asked = F.pad(torch.zeros_like(answers), (0, 1)).scatter(1, named, 1)[:, :-1]
        return (answers + asked * (1 - denied[:, None])).sign()

    def by_cluster(self, values: Tensor) -> Tensor:
        """Return the sum of `values` (B, C) within each cluster."""
        sums = values.new_zeros(len(values), self.config.clusters)
        return sums.index_add(1, self.cluster_of, values)


def cluster_answers(data: DataInfo, clusters: int) -> Tensor:
    """Return each answer's cluster: by word vectors, or else by the question types that it has."""
    from scipy.cluster.vq import kmeans2

    points = data.votes.T.double()
    if data.embeddings is not None:
        tokens = torch.from_numpy(encode_names(data.vocabulary.answers, data.vocabulary)).long()
        points = F.pad(data.embeddings.double(), (0, 0, 0, 1))[tokens].sum(1)
    points = F.normalize(points, dim=1)
    count = min(clusters, len(points.round(decimals=6).unique(dim=0)))
    with warnings.catch_warnings(action="ignore"):  # A cluster may end up empty.
        return torch.from_numpy(kmeans2(points.numpy(), count, minit="++", seed=0)[1]).long()


def _mlp(dropout: float, *widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layers += [nn.Linear(before, after), nn.Tanh(), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])
