import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from raygge.errors import DivergedError, InputError
from raygge.methods import Group, Method
from raygge.training.config import TrainConfig
from raygge.training.step import Stepper


class Scalars(Method):
    """Groups a, b and c of one weight each. c has its own rate, and is never clipped."""

    def __init__(self):
        nn.Module.__init__(self)
        self.config = Method.Config(name="scalars")
        self.parts = nn.ModuleDict({name: nn.Linear(1, 1, bias=False) for name in "abc"})

    def groups(self):
        a, b, c = self.parts.values()
        return {"a": Group(a), "b": Group(b), "c": Group(c, learning_rate=0.5, clip=False)}

    def loss(self, **slopes):
        return sum(slope * self.parts[name].weight.sum() for name, slope in slopes.items())

    def values(self):
        return {name: part.weight.item() for name, part in self.parts.items()}


def start(method=None, **train):
    method = method or Scalars()
    stepper = Stepper(method, TrainConfig(**train), 0, torch.device("cpu"))
    stepper.start_epoch(0)
    stepper.start_batch(0, 1, 4)
    return method, stepper


def applied_gradients(method, stepper):
    """Fills with each group's gradient, as its optimiser sees it."""
    seen = {}
    for name, optimizer in stepper.optimizers.items():

        def step(name=name, move=optimizer.step):
            seen[name] = method.parts[name].weight.grad.item()
            move()

        optimizer.step = step
    return seen


@pytest.mark.parametrize(
    ("limit", "apart", "expected"),
    [
        (1, False, {"a": 0.6, "b": 0.8, "c": 12}),
        (1, True, {"a": 1, "b": 1, "c": 12}),
        (3.5, True, {"a": 3, "b": 3.5, "c": 12}),
        (None, False, {"a": 3, "b": 4, "c": 12}),
    ],
)
def test_clipping_together_apart_or_not_at_all(limit, apart, expected):
    method, stepper = start(grad_clip_norm=limit)
    seen = applied_gradients(method, stepper)
    stepper.update(method.loss(a=3, b=4, c=12), "a", "b", "c", clip_apart=apart)
    assert seen == pytest.approx(expected, rel=1e-5)


GROUPS = st.sets(st.sampled_from("abc"), min_size=1)


@given(st.lists(st.tuples(GROUPS, GROUPS), min_size=1, max_size=4))
def test_an_update_moves_what_it_names_and_reaches_and_leaves_no_gradient(updates):
    method, stepper = start()
    for named, reached in updates:
        before = method.values()
        stepper.update(method.loss(**dict.fromkeys(reached, 1)), *sorted(named))
        assert {n for n, value in method.values().items() if value != before[n]} == named & reached
        assert all(weight.grad is None for weight in method.parameters())


@pytest.mark.parametrize("optimizer", ["adam", "adamax"])
@pytest.mark.parametrize(
    ("schedule", "factor"), [("constant", 1), ("linear", 1 / 3), ("cosine", 0.25)]
)
def test_each_group_has_its_rate_and_all_follow_the_schedule(optimizer, schedule, factor):
    method, stepper = start(epochs=1, learning_rate=0.1, lr_schedule=schedule, optimizer=optimizer)
    stepper.start_batch(9, 10, 4)
    before = method.values()
    stepper.update(method.loss(a=1, c=1), "a", "c")
    moved = {name: before[name] - value for name, value in method.values().items()}
    assert moved == pytest.approx({"a": 0.1 * factor, "b": 0, "c": 0.5 * factor}, rel=1e-4)


def test_a_gradient_that_is_not_finite_stops_before_any_weight_moves():
    method, stepper = start()
    before = method.values()
    with pytest.raises(DivergedError, match="epoch 1"):
        stepper.update(method.loss(a=1, c=float("nan")), "a", "c")
    assert method.values() == before


def test_logged_values_are_averaged_over_questions():
    _, stepper = start()
    stepper.log(loss=torch.tensor(1.0), beta=0.5)
    stepper.start_batch(1, 2, 12)
    stepper.log(loss=torch.tensor(5.0))
    assert stepper.finish_epoch() == {"train/loss": 4, "train/beta": 0.5}


def test_draws_depend_on_the_epoch_and_not_on_earlier_ones():
    def draws(stepper, epoch):
        stepper.start_epoch(epoch)
        return stepper.randn(2).tolist(), stepper.shared_rng.random(), torch.rand(1).item()

    (_, used), (_, fresh) = start(), start()
    first = draws(used, 0)
    assert draws(used, 1) == draws(fresh, 1) != first


def test_an_unknown_group_is_refused():
    method, stepper = start()
    with pytest.raises(InputError, match="unknown group 'z'"):
        stepper.update(method.loss(a=1), "z")


def test_groups_that_share_weights_are_refused():
    method = Scalars()
    method.parts["b"] = method.parts["a"]
    with pytest.raises(InputError, match="share weights"):
        start(method)
