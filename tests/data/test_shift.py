"""Whether a dataset's test has other priors than its train."""

import h5py
import numpy as np
import pytest

from raygge.data.dataset import Dataset
from raygge.data.views import WholeTrain, held_out
from tests.data.samples import asked, import_data, write_json


def imported(folder, train, test, **options):
    files = {
        "train": write_json(folder / "train.json", train),
        "test": write_json(folder / "test.json", test),
    }
    return import_data(folder / "out", overwrite=True, **files, **options)


def drawn(share_of_yes, first):
    draws = np.random.RandomState(first).random_sample(200)
    return asked(["yes" if draw < share_of_yes else "no" for draw in draws], first=first)


@pytest.mark.parametrize(("share_of_yes", "is_shifted"), [(0.8, False), (0.7, False), (0.2, True)])
def test_it_is_measured_and_the_flag_overrides_it(tmp_path, share_of_yes, is_shifted):
    parts = drawn(0.8, 1), drawn(share_of_yes, 1000)
    dataset = imported(tmp_path, *parts)
    assert WholeTrain(held_out(dataset, 0.2)).is_shifted is is_shifted
    with h5py.File(dataset.path, "r+") as file:
        del file.attrs["priors_differ"]  # as 0.1.0 stored it
    assert Dataset(dataset.path).is_shifted is is_shifted
    told = imported(tmp_path, *parts, shift="no" if is_shifted else "yes")
    assert (told.is_shifted, told.fingerprint) == (not is_shifted, dataset.fingerprint)


def test_many_small_types_are_no_shift(tmp_path):
    def records(first):
        answers = np.random.RandomState(first).randint(20, size=200).tolist()
        typed = enumerate(asked(answers, first=first))
        return [record | {"question_type": f"kind {n // 2}"} for n, record in typed]

    assert not imported(tmp_path, records(1), records(1000)).is_shifted


def test_the_built_in_data_is_shifted(tiny):
    assert tiny.is_shifted
