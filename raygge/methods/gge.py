"""GGE: Han et al., "Greedy Gradient Ensemble for Robust Visual Question Answering" (ICCV 2021).

Biased models are fitted first, and each later model learns the part of the labels y that they leave
unexplained. B_d is the mean label of the question's type, and S a shortcut branch's prediction.

    biases      the branch learns     the backbone learns
    d           (no branch)           PL(B_d)
    q, sf       y                     PL(S)
    dq, d_sf    PL(B_d)               PL(S + B_d)

    bce:  PL(H) = 2y sigmoid(-2yH)        sxce:  PL(H) = clip(y - H, 0, 1)

Departures: the paper gives no formula for S + B_d under sxce, so that one is ours. `iter` clears
the gradients between its two updates, as the paper implies and the authors' latest code does not.
"""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from raygge.backbones import BackboneFactory, Output
from raygge.config import Settings
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.methods import losses
from raygge.methods.base import Group, Method, Step, TypeTable
from raygge.methods.shortcut import Shortcut, ShortcutForm, ShortcutHead


class GGE(Method):
    """Greedy Gradient Ensemble: learn what the biased models leave unexplained."""

    class Config(Method.Config):
        biases: Literal["d", "q", "dq", "sf", "d_sf"] = "dq"
        """The biased models: d is the answer distribution of the question type, q a branch on the
        question, and sf a branch on the joint feature."""
        schedule: Literal["iter", "tog"] = "tog"
        """Update the branch and then the backbone, or both together."""
        loss_family: losses.LossFamily = "bce"
        """Sigmoid with binary cross-entropy, or softmax with cross-entropy."""
        pseudo_label: Literal["paper", "residual"] = "paper"
        """The paper's formula, or the true negative gradient of the authors' correction (bce)."""
        pseudo_label_detach: bool = True
        """If false, the backbone's loss also trains the branch (bce with `paper` labels)."""
        shortcut_head: ShortcutForm = "mlp2"
        """The branch: two layers, or RUBi's four."""
        shortcut_tap: Literal["output", "inner"] = "output"
        """Whether the ensemble reads the branch's output, or the layer before it in `rubi`."""
        shortcut_squash: Literal["sigmoid", "none"] = "sigmoid"
        """Whether the ensemble reads probabilities or raw logits (bce with `paper` labels)."""
        shortcut_hidden_size: int = Field(1024, ge=1)
        """Width of the branch."""
        branch_loss_weight: float = Field(1, ge=0)
        """Weight of the branch's loss under `tog`."""
        stale_momentum: bool = False
        """Under `iter`, both updates move every weight, by its momentum alone where the loss does
        not reach it. The authors' code did so on PyTorch 1.7, whose `zero_grad` leaves zeros."""

        @model_validator(mode="after")
        def _residual_needs_bce(self) -> Self:
            if self.pseudo_label == "residual" and self.loss_family != "bce":
                raise ValueError("pseudo_label `residual` is defined only for loss_family `bce`")
            return self

    config: Config
    small_width = 256

    @classmethod
    def released(cls, settings: Settings, data: DataInfo) -> Settings:
        stale = settings["method.schedule"] == "iter"
        return released_branch(settings) | {"train.epochs": 25, "method.stale_momentum": stale}

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        width = {"method.shortcut_hidden_size": max(64, settings.get("backbone.hidden_size", 0))}
        # GGE's gain needs both the released branch and a wide model.
        return width if data.generated else width | released_branch(settings)

    @classmethod
    def isolates_question(cls, settings: Settings) -> bool:
        return settings["method.biases"] in ("q", "dq")

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.prior = TypeTable(data.prior) if config.biases in ("d", "dq", "d_sf") else None
        if config.biases != "d":
            self.branch = ShortcutHead(
                config.shortcut_head,
                make_backbone.config.hidden_size,
                config.shortcut_hidden_size,
                data.num_answers,
            )

    def groups(self) -> dict[str, Group]:
        branch = {} if self.config.biases == "d" else {"branch": Group(self.branch)}
        return {"target": Group(self.backbone), **branch}

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        first = output = self.backbone(batch.inputs)
        if self.config.biases == "d":
            step.update(self.base_loss(output, None, batch, step), "target")
        elif self.config.schedule == "tog":
            shortcut = self.shortcut(output)
            loss = self.config.branch_loss_weight * self.branch_loss(shortcut, batch, step)
            step.update(loss + self.base_loss(output, shortcut, batch, step), "target", "branch")
        else:
            stale = self.config.stale_momentum
            loss = self.branch_loss(self.shortcut(output), batch, step)
            # Before its first update, the backbone has no momentum.
            if stale and step.progress > 0:
                step.update(loss + zero_gradient(self.backbone), "target", "branch")
            else:
                step.update(loss, "branch")
            # If only the branch has moved, a second pass through the backbone would change
            # nothing but its dropout. That matters only where the branch read the joint feature.
            if stale or self.config.biases in ("sf", "d_sf"):
                output = self.backbone(batch.inputs)
            loss = self.base_loss(output, self.shortcut(output), batch, step)
            step.update(loss + zero_gradient(self.branch) if stale else loss, "target", "branch")
        return first.logits

    def shortcut(self, output: Output) -> Shortcut:
        feature = output.question if self.config.biases in ("q", "dq") else output.joint
        return self.branch(feature.detach())

    def branch_loss(self, shortcut: Shortcut, batch: Batch, step: Step) -> Tensor:
        targets = batch.labels if self.prior is None else self.unexplained(batch, None)
        loss = losses.FAMILIES[self.config.loss_family](shortcut.logits, targets)
        step.log(loss_branch=loss)
        return loss

    def base_loss(
        self, output: Output, shortcut: Shortcut | None, batch: Batch, step: Step
    ) -> Tensor:
        targets = self.unexplained(batch, shortcut)
        loss = losses.FAMILIES[self.config.loss_family](output.logits, targets)
        step.log(loss_base=loss, pseudo_label=losses.mean_at_top_answer(targets, batch.labels))
        return loss

    def unexplained(self, batch: Batch, shortcut: Shortcut | None) -> Tensor:
        """Return PL of the ensemble: the prior if this variant has one, and any `shortcut`."""
        config, labels = self.config, batch.labels
        clipped = config.loss_family == "sxce" or config.pseudo_label == "residual"
        ensemble = torch.zeros_like(labels) if self.prior is None else self.prior(batch)
        if shortcut is not None:
            logits = shortcut.inner if config.shortcut_tap == "inner" else shortcut.logits
            if config.pseudo_label_detach or clipped:
                logits = logits.detach()
            if config.loss_family == "sxce":
                ensemble = ensemble + logits.softmax(1)
            elif config.pseudo_label == "residual":
                # An ensemble adds in logit space. A prior of 0 or 1 gives an infinite logit, and
                # so a probability of exactly 0 or 1.
                if self.prior is not None:
                    logits = logits + ensemble.logit()
                ensemble = logits.sigmoid()
            elif config.shortcut_squash == "none":
                ensemble = ensemble + logits
            else:
                ensemble = ensemble + logits.sigmoid()
        if clipped:
            return (labels - ensemble).clamp(0, 1)
        return losses.pseudo_labels(labels, ensemble)


def released_branch(settings: Settings) -> Settings:
    """Return the settings of the branch in the authors' code. The backbone's loss trains it too."""
    biases = settings["method.biases"]
    inner = (
        # GGE-Q's first release squashed the inner layer. Its latest reads the raw output.
        (biases, settings["method.shortcut_squash"]) == ("q", "sigmoid")
        # So did the GGE-DQ behind the published scores. The latest code has lost that in `tog`.
        or biases == "dq"
        or settings["backbone.name"] in ("ban", "smrl")
    )
    return {
        "method.pseudo_label_detach": settings["method.loss_family"] != "bce",
        "method.shortcut_head": "rubi",
        "method.shortcut_tap": "inner" if inner else "output",
    }


def zero_gradient(module: nn.Module) -> Tensor:
    """Return a loss of 0 that reaches every weight of `module`, so that all of them are stepped."""
    return 0 * torch.stack([weight.sum() for weight in module.parameters()]).sum()
