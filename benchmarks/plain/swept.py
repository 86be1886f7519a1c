"""The plain HQD-EM step, with the paper's maths and every setting that the shipped space draws."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.plain.loader import PerItem
from benchmarks.plain.models import Settings, our_name
from benchmarks.plain.steps import HQDEM, Batch, bce
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.methods.rmlvqa import frequency_table
from raygge.training.config import RunConfig


class SweptHQDEM(HQDEM):
    """It trains with Adam and a linear decay, as `small` does, from raygge's initial weights."""

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        self.uniform: Callable[..., np.ndarray] = np.random.RandomState(1).rand
        self.pad, self.progress = data.vocabulary.pad_id, 0.0
        start = RunConfig.from_settings(dict(settings)).build(data).state_dict()
        self.load_state_dict(
            {key: start.get(our_name(key), value) for key, value in self.state_dict().items()}
        )

    def own(self, name: str) -> float:
        return self.settings[f"method.{name}"]

    def move(self, *networks: nn.Module, rate: str = "train.learning_rate") -> None:
        left = min(1, (1 - self.progress) / self.settings["train.lr_decay_fraction"])
        for net in networks:
            if net not in self.optimizers:
                self.optimizers[net] = torch.optim.Adam(net.parameters())
            self.optimizers[net].param_groups[0]["lr"] = left * self.settings[rate]
        super().move(*networks, rate=rate)

    def shortened(self, tokens: Tensor, ratio: float) -> Tensor:
        """Keep each question's first two words, and a random share of the rest."""
        rows = []
        for row, draws in zip(tokens.tolist(), self.uniform(*tokens.shape), strict=True):
            places = [place for place, token in enumerate(row) if token != self.pad]
            free = sorted(places[2:], key=draws.__getitem__)
            kept = places[:2] + sorted(free[: math.floor(ratio * len(free) + 0.50001)])
            rows.append([self.pad] * (len(row) - len(kept)) + [row[place] for place in kept])
        return tokens.new_tensor(rows)

    def bias_logits(self, features: Tensor, tokens: Tensor, index: int) -> Tensor:
        model, projections = self.bias["backbone"], self.bias["hierarchy"]["projections"]
        levels = self.shortened(tokens, 1 / 3), self.shortened(tokens, 1 / 2), tokens
        question = sum(f(model.read(level)) for f, level in zip(projections, levels, strict=True))
        return model(features, question, times=3)[0]

    def bias_loss(self, logits: Tensor, imagined: Tensor, labels: Tensor) -> Tensor:
        if self.settings["method.distill_form"] == "softmax_kl":
            distill = F.kl_div(imagined.log_softmax(1), logits.softmax(1), reduction="batchmean")
        else:
            distill = F.kl_div(imagined, logits.relu(), reduction="batchmean")
        fooled = -F.logsigmoid(self.discriminator(imagined)).mean()
        return (
            self.own("gt_weight") * bce(imagined, labels)
            + self.own("gan_weight") * fooled
            + self.own("distill_weight") * distill
        )

    def step(self, batch: Batch, index: int) -> float:
        features, tokens = batch["features"].detach().requires_grad_(), batch["tokens"]
        labels = batch["labels"]
        logits, _ = self.backbone(features, self.backbone.read(tokens))
        imagined = self.bias_logits(self.imagine(features), tokens, index)
        self.disc_loss(logits.detach(), imagined.detach()).backward()
        self.move(self.discriminator, rate="method.disc_learning_rate")
        self.backward(self.bias_loss(logits.detach(), imagined, labels), self.bias)
        self.move(self.bias, rate="method.bias_learning_rate")
        with torch.no_grad():
            self.bias.eval()
            bias = self.bias_logits(features, tokens, index)
            self.bias.train()
        targets = (2 * labels * torch.sigmoid(-2 * labels * bias)).clamp(0, 1)
        (self.own("debias_weight") * bce(logits, targets)).backward()
        self.move(self.backbone)

        logits, joint = self.backbone(features, self.backbone.read(tokens))
        loss = (
            self.own("angular_weight") * self.angular_loss(logits, joint, bias, batch)
            - self.own("ce_weight") * (labels * logits.log_softmax(1)).sum(1).mean()
            + self.own("supcon_weight") * self.contrastive_loss(joint, labels.argmax(1))
        )
        loss.backward()
        self.move(self.backbone)
        self.move(self.head)
        return loss.item()

    def beta(self) -> float:
        epochs = self.settings["train.epochs"]
        epoch = math.floor(self.progress * epochs + 1e-9)
        if self.settings["method.beta_schedule"] == "step":
            return max(0, 1 - self.own("beta_step_size") * (epoch // self.own("beta_step_epochs")))
        return 1 + (self.own("beta_end") - 1) * epoch / (epochs - 1)

    def angular_loss(self, logits: Tensor, joint: Tensor, bias: Tensor, batch: Batch) -> Tensor:
        labels, frequency, cosine = batch["labels"], batch["frequency"], self.head(joint)
        noisy = frequency + self.own("margin_noise_std") * labels.new_tensor(
            self.noise(*labels.shape)
        )
        instance = (logits.where(frequency > 0, -1000) / self.own("margin_temperature")).softmax(1)
        if self.settings["method.hqd_margin_mode"] == "instance":
            instance = instance + self.own("hqd_margin_weight") * bias.sigmoid()
        mixed = self.beta() * noisy + (1 - self.beta()) * instance
        margin = 1 - mixed.where(labels > 0, noisy)
        shifted = cosine * margin.cos() - (1 - cosine**2).clamp(0, 1).sqrt() * margin.sin()
        shifted = shifted.where(cosine > -margin.cos(), cosine - margin * margin.sin())
        return -(labels * (self.own("angular_scale") * shifted).log_softmax(1)).sum(1).mean()

    def contrastive_loss(self, joint: Tensor, answers: Tensor) -> Tensor:
        similarity = F.normalize(joint) @ F.normalize(joint).T / self.own("supcon_temperature")
        others = ~torch.eye(len(answers), dtype=torch.bool)
        positives = (answers[:, None] == answers) & others
        logs = similarity - (similarity.exp() * others).sum(1, keepdim=True).log()
        return -((logs * positives).sum(1) / positives.sum(1).clamp(min=1)).mean()


def items(dataset: Dataset, split: str, settings: Settings) -> PerItem:
    """Return a split whose frequencies have the count floor and the entropy limit."""
    limits = settings["method.margin_min_count"], settings["method.margin_entropy_limit"]
    table = frequency_table(DataInfo.of(dataset).votes, *limits).tolist()
    found = PerItem(dataset, split, margins=True)
    found.shares = [{answer: x for answer, x in enumerate(row) if x} for row in table]
    return found
