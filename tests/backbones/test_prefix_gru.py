import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from raygge.backbones.gru import prefix_gru
from raygge.backbones.text import fused_gru

# Few distinct tokens, so that prefixes and whole rows repeat.
batches = st.integers(1, 6).flatmap(
    lambda width: st.lists(
        st.lists(st.integers(0, 3), min_size=width, max_size=width), min_size=1, max_size=12
    )
)
alike = batches.map(lambda rows: [rows, rows[::-1]])


@pytest.mark.parametrize("read", [prefix_gru, fused_gru])
@given(alike | st.lists(batches, min_size=1, max_size=3), st.sampled_from([0, -1]))
def test_states_and_gradients_match_torchs_gru(read, several, start):
    torch.manual_seed(0)
    several = [torch.tensor(rows) for rows in several]
    embedding = nn.Embedding(4, 3, padding_idx=3).double()
    gru = nn.GRU(3, 5, batch_first=True).double()
    weights = [*embedding.parameters(), *gru.parameters()]

    shared = read(several, embedding, gru, start)
    plain = [gru(embedding(tokens))[0][:, start:] for tokens in several]

    directions = [torch.randn_like(states) for states in plain]
    torch.testing.assert_close(shared, plain, rtol=0, atol=1e-12)
    torch.testing.assert_close(
        torch.autograd.grad(shared, weights, directions),
        torch.autograd.grad(plain, weights, directions),
        rtol=0,
        atol=1e-12,
    )


def test_questions_first_read_in_inference_mode_can_be_trained_on():
    tokens = torch.tensor([[7, 1, 5], [7, 1, 6]])
    embedding, gru = nn.Embedding(8, 3), nn.GRU(3, 5, batch_first=True)
    with torch.inference_mode():
        prefix_gru([tokens], embedding, gru)

    prefix_gru([tokens], embedding, gru)[0].sum().backward()

    assert embedding.weight.grad[7].any()


def test_tokens_that_are_edited_in_place_are_read_afresh():
    tokens = torch.tensor([[0, 1, 2], [0, 1, 3]])
    embedding, gru = nn.Embedding(4, 3), nn.GRU(3, 5, batch_first=True)
    prefix_gru([tokens], embedding, gru)

    tokens[0, 1] = 3

    torch.testing.assert_close(prefix_gru([tokens], embedding, gru)[0], gru(embedding(tokens))[0])
