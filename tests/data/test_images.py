import json
import sys

import numpy as np
import pytest
import torch

from tests.data.samples import (
    import_data,
    png,
    refusal,
    regions_of,
    write_arrow,
    write_json,
    write_parquet,
)

transformers = pytest.importorskip("transformers", reason="needs the images extra")
Image = pytest.importorskip("PIL.Image", reason="needs the images extra")

MEAN, STD = 0.25, 0.5


def build(kind):
    torch.manual_seed(0)
    if kind == "convolutional":
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8] * 4, depths=[1] * 4)
        return transformers.ResNetModel(config).eval()
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 14}
    config = transformers.Dinov2WithRegistersConfig(**sizes, num_register_tokens=4)
    return transformers.Dinov2WithRegistersModel(config).eval()


def save(model, folder):
    model.save_pretrained(folder)
    settings = {"image_mean": [MEAN] * 3, "image_std": [STD] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(build("transformer"), tmp_path_factory.mktemp("model"))


@pytest.fixture
def options(tmp_path):
    """Three images in SLAKE's layout, where only the folder tells them apart."""
    random, records = np.random.RandomState(0), []
    for number in range(3):
        path = tmp_path / "imgs" / f"xmlab{number}" / "source.png"
        path.parent.mkdir(parents=True)
        Image.fromarray(random.randint(256, size=(224, 224, 3), dtype=np.uint8)).save(path)
        records.append({"img_name": f"xmlab{number}/source.jpg", "question": "Is it?", "answer": 1})
    file = write_json(tmp_path / "questions.json", records)
    return {"train": file, "test": file, "images": tmp_path / "imgs"}


@pytest.mark.parametrize("kind", ["transformer", "convolutional"])
def test_cells_pool_the_feature_map_in_reading_order(tmp_path, options, kind):
    network = build(kind)
    dataset = import_data(tmp_path / "out", image_model=save(network, tmp_path / "m"), **options)
    features, boxes = regions_of(dataset, "xmlab1/source")

    pixels = np.array(Image.open(tmp_path / "imgs" / "xmlab1" / "source.png"))
    with torch.no_grad():
        states = network((torch.tensor(pixels).permute(2, 0, 1)[None] / 255 - MEAN) / STD)[0][0]
    # The first row's last cell: 3 x 3 of 16 x 16 patches, or 2 x 2 of a 7 x 7 map.
    if kind == "transformer":
        expected = states[5:].view(16, 16, 8)[:3, 13:].mean((0, 1))
    else:
        expected = states[:, :2, 5:].mean((1, 2))
    assert features.shape == (36, 8)
    assert features[5] == pytest.approx(expected.numpy(), rel=1e-4, abs=1e-6)
    assert boxes[5] == pytest.approx([5 / 6, 0, 1, 1 / 6])


def test_sixteen_bit_and_rotated_images_look_as_they_do_in_a_viewer(tmp_path):
    from raygge.data.importing.images import load_pixels

    ramp = np.tile(np.arange(256, dtype=np.uint8), (100, 1))
    Image.fromarray(ramp).save(tmp_path / "plain.png")
    Image.fromarray(ramp.astype(np.uint16) * 16).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(ramp[::-1, ::-1]).save(tmp_path / "turned.png", exif=exif)
    plain = load_pixels(tmp_path / "plain.png")
    assert plain.shape == (224, 224, 3)
    assert np.array_equal(load_pixels(tmp_path / "deep.png"), plain)
    assert np.array_equal(load_pixels(tmp_path / "turned.png"), plain)


def test_a_broken_image_is_named_and_the_rest_are_kept(tmp_path, options, model, capsys):
    path = tmp_path / "imgs" / "xmlab2" / "source.png"
    content = path.read_bytes()
    path.write_bytes(content[:500])
    message = refusal(capsys, tmp_path / "out", image_model=model, **options)
    assert f"{path}: it is not a readable image" in message
    path.write_bytes(content)
    import_data(tmp_path / "out", image_model=model, **options)
    assert "Resuming: 2 of 3 images are done." in capsys.readouterr().err


def test_two_files_for_one_image_are_reported(tmp_path, options, model, capsys):
    (tmp_path / "imgs" / "xmlab0" / "source.jpg").touch()
    message = refusal(capsys, tmp_path / "out", image_model=model, **options)
    assert "are both image xmlab0/source" in message


def test_an_unusable_model_is_reported(tmp_path, options, capsys):
    message = refusal(capsys, tmp_path / "out", image_model=tmp_path, **options)
    assert "cannot load the image model" in message
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 4}
    text_model = save(transformers.BertModel(transformers.BertConfig(**sizes)), tmp_path / "m")
    message = refusal(capsys, tmp_path / "out", image_model=text_model, **options)
    assert "gives no feature map" in message
    masked = save(transformers.ViTMAEModel(transformers.ViTMAEConfig(**sizes)), tmp_path / "mae")
    message = refusal(capsys, tmp_path / "out", image_model=masked, **options)
    assert "its output is random" in message


@pytest.mark.parametrize("kind", ["Detr", "Yolos"])
def test_a_detectors_tokens_are_not_taken_for_a_grid(tmp_path, options, capsys, kind):
    backbone = {"backbone_config": transformers.ResNetConfig()} if kind == "Detr" else {}
    getattr(transformers, f"{kind}Config")(**backbone).save_pretrained(tmp_path / "m")
    message = refusal(capsys, tmp_path / "out", image_model=tmp_path / "m", **options)
    assert "it is a detector or a decoder, whose outputs are not a grid" in message


@pytest.mark.parametrize("write", [write_parquet, write_arrow])
def test_images_inside_tables_give_the_features_of_their_files(tmp_path, model, capsys, write):
    (folder := tmp_path / "images").mkdir()
    for number in range(20):
        (folder / f"{number}.png").write_bytes(png(number))
    order = [*range(20), 3, 0]
    records = [{"image_id": n, "question": "Is it?", "answer": n % 2} for n in order]
    inside = [r | {"image": {"bytes": png(r["image_id"]), "path": None}} for r in records]

    def imported(records, **options):
        files = {
            "train": write(tmp_path / "a", records[:18]),
            "test": write(tmp_path / "b", records[18:]),
        }
        return import_data(tmp_path / "out", overwrite=True, **files, **options)

    assert imported(inside).images is None
    assert "hold 20 images, which are left out" in capsys.readouterr().err
    expected = np.array(imported(records, images=folder, image_model=model).images.features)
    assert imported(inside, image_model=model).images.features == pytest.approx(expected, abs=1e-5)
    apart = write(tmp_path / "c", [{"id": str(n), "image": {"bytes": png(n)}} for n in range(20)])
    found = imported(records, images=apart, image_model=model).images.features
    assert found == pytest.approx(expected, abs=1e-5)


def test_a_broken_image_inside_a_table_is_named(tmp_path, model, capsys):
    images = [{"bytes": png(n)[: 40 if n == 2 else None], "path": f"s{n}.png"} for n in range(3)]
    records = [{"image": image, "question": "Is it?", "answer": "no"} for image in images]
    file = write_parquet(tmp_path / "q", records)
    message = refusal(capsys, tmp_path / "out", train=file, test=file, image_model=model)
    assert f"s2 ({file}: it is not a readable image" in message


def test_the_missing_extra_is_named(tmp_path, options, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install 'raygge[images]'" in refusal(capsys, tmp_path / "out", **options)
