"""The GPU's path computes left padding once, and trains as the plain GRU does."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from raygge.backbones import text
from raygge.backbones.gru import packed_gru
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.training.config import RunConfig
from raygge.training.loop import fit
from raygge.training.presets import resolve
from tests.performance.launches import Counting
from tests.training.test_devices import CPU, CUDA, name_of, needs_gpu

PAD, WIDTH = 3, 5
rows = st.lists(st.lists(st.integers(0, PAD), max_size=WIDTH), min_size=1, max_size=8)


@pytest.mark.parametrize("device", [CPU, pytest.param(CUDA, marks=[pytest.mark.cuda, needs_gpu])])
@given(st.lists(rows, min_size=1, max_size=3), st.sampled_from([0, -1]))
def test_states_and_gradients_match_torchs_gru(device, several, start):
    torch.manual_seed(0)
    lengths = [np.array([len(row) for row in own]) for own in several]
    padded = ([[PAD] * (WIDTH - len(row)) + row for row in own] for own in several)
    batches = [torch.tensor(own, device=device) for own in padded]
    embedding = nn.Embedding(PAD + 1, 3, padding_idx=PAD).to(device, torch.float64)
    nn.init.normal_(embedding.weight)  # Nothing may rest on the padding's vector being 0.
    gru = nn.GRU(3, 4, batch_first=True).to(device, torch.float64)
    weights = [*embedding.parameters(), *gru.parameters()]

    packed = packed_gru(batches, lengths, embedding, gru, start)
    plain = [gru(embedding(tokens))[0][:, start:] for tokens in batches]

    directions = [torch.randn_like(states) for states in plain]
    gradients = (torch.autograd.grad(own, weights, directions) for own in (packed, plain))
    torch.testing.assert_close(packed, plain, rtol=0, atol=1e-12)
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"method.hqd_subnet": "gru", "method.hqd_ratios": [0.1, 0.35], "method.hqd_every": 2},
        {"method.hqd_prefix": "annotated", "backbone.name": "ban"},
        {"method.hqd_prefix_tokens": 0},
    ],
    ids=name_of,
)
def test_hqd_ems_shortened_questions_train_as_with_all_their_padding(monkeypatch, tiny, changes):
    settings = {"method.name": "hqd_em", "train.precision": "float64", "train.epochs": 1}
    settings |= {"train.batch_size": 300, "backbone.hidden_size": 8}
    settings = resolve(settings | changes, ["small"], DataInfo.of(tiny)).settings()
    # Dropout's masks follow the layout of the states in memory.
    config = RunConfig.from_settings(settings | {p: 0 for p in settings if p.endswith("dropout")})
    monkeypatch.setattr(text, "is_on_cpu", lambda tokens: False)
    with monkeypatch.context() as patch:
        patch.delattr(text, "fused_gru")
        packed = fit(config, tiny)
    monkeypatch.setattr(text, "packed_gru", lambda own, _, *rest: text.fused_gru(own, *rest))
    torch.testing.assert_close(packed.weights, fit(config, tiny).weights, rtol=0, atol=1e-8)


def test_it_reads_nothing_back_from_the_tokens():
    tokens, embedding = torch.tensor([[PAD, 1], [0, 2]]), nn.Embedding(PAD + 1, 3, padding_idx=PAD)

    def gru(words, state=None):
        return [words]

    with Counting() as mode:
        packed_gru([tokens], [np.array([1, 2])], embedding, gru, 0)[0].sum().backward()
    assert mode.waits.keys() <= {"lift_fresh"}  # That is the host's own array.


def test_tokens_that_a_method_has_edited_have_no_known_lengths(tiny):
    inputs = Loader(tiny, "train", CPU).inputs(np.arange(4))
    assert inputs.known_lengths.tolist() == tiny.split("train").lengths[:4].tolist()
    assert dataclasses.replace(inputs, tokens=inputs.tokens.flip(1)).known_lengths is None
    inputs.tokens[0, 0] = 0
    assert inputs.known_lengths is None
