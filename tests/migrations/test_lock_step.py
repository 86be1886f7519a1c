import pytest

from raygge.search.space_file import parse_space

PARAMS = {"params": {"train.learning_rate": {"log": [1e-3, 1e-2]}}}


@pytest.mark.parametrize(
    "old",
    [
        {"search": {"trials": 7, "lock_step": False}},
        {"search": {"trials": 7, "Lock_Step": True}},
        {"presets": {"small": {"search": {"trials": 7, "lock_step": False}}}},
    ],
)
def test_a_space_that_names_lock_step_opens_as_one_that_does_not(old):
    new = {"search": {"trials": 7}}
    assert parse_space(PARAMS | old, ["small"], False) == parse_space(PARAMS | new, [], False)
