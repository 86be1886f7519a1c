import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raygge.data.importing.feature_files import open_sources
from raygge.data.importing.features import locate
from raygge.errors import InputError
from tests.data import layouts
from tests.data.samples import (
    damaged,
    import_data,
    pictures,
    refusal,
    regions_of,
    tsv_row,
    write_json,
    write_tsv,
)

IDS = [4, 8, 1, 30, 7, 2, 6, 3, 5]  # unsorted, and no question asks about 30
COUNTS = {"fixed": (5,), "adaptive": (3, 9, 1, 4)}


def name(value):
    return getattr(value, "__name__", None)


def read(paths, ids):
    found = locate(map(str, ids), {}, open_sources(paths), drop_missing=False)
    return [next(item.source.read([item])) for item in found.values()]


@pytest.fixture(scope="module")
def references(tmp_path_factory, questions):
    datasets = {}
    for kind, counts in COUNTS.items():
        folder = tmp_path_factory.mktemp(kind)
        features = write_tsv(folder / "f.tsv", sorted(pictures(IDS, counts)))
        datasets[kind] = import_data(folder / "out", features=features, **questions)
    return datasets


def test_each_image_gets_its_own_features_and_boxes(references):
    dataset = references["adaptive"]
    assert dataset.image_ids == [str(image) for image in range(1, 9)]
    for picture in pictures(IDS, COUNTS["adaptive"]):
        if picture.id != 30:
            features, boxes = regions_of(dataset, picture.id)
            assert np.array_equal(features, picture.features)
            assert np.array_equal(boxes, picture.fractions)


@pytest.mark.parametrize(
    ("layout", "kind"),
    [(layout, "fixed") for layout in layouts.FIXED_ONLY + layouts.ANY_COUNT]
    + [(layout, "adaptive") for layout in layouts.ANY_COUNT],
    ids=name,
)
def test_every_layout_makes_the_same_store(tmp_path, questions, references, layout, kind):
    paths = layout(tmp_path, pictures(IDS, COUNTS[kind]))
    dataset = import_data(tmp_path / "out", features=paths, **questions)
    assert dataset.fingerprint == references[kind].fingerprint
    assert dataset.is_intact()


@pytest.mark.parametrize("layout", layouts.FIXED_ONLY + layouts.ANY_COUNT, ids=name)
@settings(max_examples=6)
@given(counts=st.lists(st.integers(1, 20), min_size=1, max_size=3), size=st.integers(21, 40))
def test_any_shape_is_read_back(layout, counts, size):
    made = pictures(IDS, counts[:1] if layout in layouts.FIXED_ONLY else counts, size)
    with tempfile.TemporaryDirectory() as folder:
        for picture, regions in zip(made, read(layout(Path(folder), made), IDS), strict=True):
            assert np.array_equal(regions.features, picture.features)
            assert np.array_equal(regions.boxes, picture.fractions)


@pytest.mark.parametrize(
    "layout",
    [
        *(layouts.original_tsv, layouts.packed_tsv, layouts.adavqa, layouts.captioning),
        *(layouts.css, layouts.cadene, layouts.bottom_up_pytorch),
    ],
    ids=name,
)
def test_damage_gives_arrays_or_a_message(tmp_path, layout):
    ids = IDS[:4]
    paths = layout(tmp_path, pictures(ids))
    file, refused = max(path for path in tmp_path.rglob("*") if path.is_file()), 0
    for variant in damaged(file.read_bytes(), 30):
        file.write_bytes(variant)
        try:
            found = read(paths, ids)
        except InputError:
            refused += 1
        else:
            assert all(isinstance(item, str) or item.features.ndim == 2 for item in found)
    assert refused


def test_bare_arrays_have_no_boxes(tmp_path, questions):
    made = pictures(IDS, size=2048)
    for picture in made:
        np.save(
            tmp_path / f"{picture.id}.npy",
            picture.features if picture.id > 4 else picture.features.T,
        )
    dataset = import_data(tmp_path / "out", features=tmp_path, **questions)
    assert dataset.images.boxes is None
    assert all(np.array_equal(regions_of(dataset, p.id)[0], p.features) for p in made[:3])


def test_boxes_without_an_image_size_are_announced(tmp_path, questions, capsys):
    import_data(tmp_path / "out", features=layouts.captioning(tmp_path, pictures(IDS)), **questions)
    assert "cocobu_box gives boxes in pixels but no image sizes" in capsys.readouterr().err


def spoiled(edit, images=(7, 2)):
    return [p._replace(features=edit(p.features)) if p.id in images else p for p in pictures(IDS)]


FAULTS = {
    "all zero": lambda features: features * 0,
    "not finite": lambda features: np.where(features == features.max(), np.nan, features),
    "too large for float16": lambda features: features * 1e6,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_values_are_reported_together_or_dropped(tmp_path, questions, capsys, fault):
    options = {"features": write_tsv(tmp_path / "f", spoiled(FAULTS[fault])), "dtype": "float16"}
    message = refusal(capsys, tmp_path / "out", **options, **questions)
    assert f"7 ({tmp_path / 'f'}: {fault}), 2 (" in message
    dataset = import_data(tmp_path / "out", drop_missing=True, **options, **questions)
    assert dataset.image_ids == ["1", "3", "4", "5", "6", "8"]
    assert sum(dataset.sizes.values()) == 28


def test_mixed_widths_are_reported(tmp_path, questions, capsys):
    features = write_tsv(tmp_path / "f", spoiled(lambda features: features[:, :8]))
    message = refusal(capsys, tmp_path / "out", features=features, **questions)
    assert f"8 wide in {features} (images 2, 7)" in message


def test_an_image_with_no_features_is_reported_or_dropped(tmp_path, questions, capsys):
    features = write_tsv(tmp_path / "f", pictures(IDS[1:]))
    message = refusal(capsys, tmp_path / "out", features=features, **questions)
    assert "1 of 8 images: 4." in message
    assert not (tmp_path / "out").exists()
    dataset = import_data(tmp_path / "out", features=features, drop_missing=True, **questions)
    assert "4" not in dataset.image_ids
    assert "Left out 4 of 24 train questions" in capsys.readouterr().err


@pytest.mark.parametrize("kept", [5, 40, -41, -40])
def test_a_truncated_row_matters_only_if_it_is_needed(
    tmp_path, questions, references, capsys, kept
):
    rows = {picture.id: tsv_row(picture) for picture in pictures(IDS)}
    path = tmp_path / "f.tsv"
    path.write_text("\n".join(row[:kept] if n in (1, 30) else row for n, row in rows.items()))
    message = refusal(capsys, tmp_path / "out", features=path, **questions)
    assert f"1 of the images: 1 ({path}: line 3: the row is truncated" in message
    path.write_text(path.read_text() + "\n" + rows[1])
    dataset = import_data(tmp_path / "out", features=path, **questions)
    assert dataset.fingerprint == references["fixed"].fingerprint


def test_the_first_source_of_an_image_wins(tmp_path, questions, capsys):
    (other,) = pictures([3], seed=1)
    paths = [write_tsv(tmp_path / "a", [other]), write_tsv(tmp_path / "b", pictures(IDS))]
    dataset = import_data(tmp_path / "out", features=paths, **questions)
    assert np.array_equal(regions_of(dataset, 3)[0], other.features)
    assert "the first is used: 3." in capsys.readouterr().err


def test_a_wrong_or_missing_index_is_reported(tmp_path):
    features, index = layouts.adavqa(tmp_path, pictures(IDS))
    with pytest.raises(InputError, match=r"Put features_imgid2idx\.pkl"):
        read([features], IDS)
    with pytest.raises(InputError, match="followed by its own index"):
        read([index], IDS)
    with pytest.raises(InputError, match="images 4, 8, 1 a row of their own among the 9"):
        read([features, write_json(index, {4: 0, 8: 0, 1: 9, 2: 3})], IDS)


def test_files_that_hold_no_features_are_reported(tmp_path):
    with pytest.raises(InputError, match="For raw images, use --images"):
        read([tmp_path], IDS)
    (tmp_path / "notes").write_text("Some notes\n")
    with pytest.raises(InputError, match="holds no features that raygge knows"):
        read([tmp_path / "notes"], IDS)
    with pytest.raises(InputError, match="no array called image_features or features, only a"):
        read([layouts.write_hdf5(tmp_path / "x", a=[1])], IDS)
    with pytest.raises(InputError, match=r"fit no known layout: features \(1,\)"):
        read([layouts.write_hdf5(tmp_path / "x", features=[1])], IDS)


def test_two_images_never_share_features_by_accident(tmp_path):
    path = write_tsv(tmp_path / "f", pictures([7]))
    assert len(read([path], ["7", "train/7"])) == 2
    with pytest.raises(InputError, match="images test/7 and train/7 both match 7"):
        read([path], ["train/7", "test/7"])
    with pytest.raises(InputError, match="The files have images such as 7"):
        read([path], ["seven"])


def test_a_name_that_fits_two_files_is_reported(tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "source.npy", np.full((2, 3), ord(folder)))
    with pytest.raises(InputError, match="image source could be any of"):
        read([tmp_path], ["source"])
    assert [r.features[0, 0] for r in read([tmp_path], ["b/source", "imgs/a/source"])] == [98, 97]
