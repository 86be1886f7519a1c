"""Hugging Face encoders, VGQE and LXMERT, under the methods that edit or probe a question."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from raygge import api, testing
from raygge.backbones import pinned, pretrained_text
from raygge.backbones.vgqe import VGQE
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.data.vocabulary import encode_text
from raygge.errors import InputError
from raygge.methods import METHODS
from raygge.methods.grounding import sensitivity
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.loop import fit
from tests.commands import result_here, small
from tests.models import MINILM, tiny_lxmert, tiny_text

CPU = torch.device("cpu")
WHOLE_NETWORKS = ("dlp", "gvqa")
BLIND = "question_only gge genb hqd_em sum_dq rubi lmh_rubi cf_vqa adv_reg poe"


def configure(encoder, method="baseline", **settings):
    given = {path.replace("__", "."): value for path, value in settings.items()}
    named = {"method.name": method, "backbone.text_encoder": encoder}
    return toy_config(named | given, epochs=1, batch_size=100)


def built(*given, **settings):
    return configure(*given, **settings).build(DataInfo.of(toy_dataset())).eval()


def asking(*texts):
    inputs = Loader(toy_dataset(), "train", CPU).inputs(np.arange(len(texts)))
    tokens = torch.from_numpy(encode_text(texts, toy_dataset().vocabulary)[0]).long()
    return dataclasses.replace(inputs, tokens=tokens, texts=texts)


def pieces_read(encoder, inputs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_text())
    return [
        " ".join(tokenizer.convert_ids_to_tokens(r.ids[1:-1])) for r in encoder.states(inputs)[2]
    ]


@pytest.mark.parametrize("encoder", ["model", "vgqe"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_the_encoder_or_says_why_not(method, encoder):
    name = tiny_text() if encoder == "model" else encoder
    if method in WHOLE_NETWORKS or (encoder == "vgqe" and method in BLIND.split()):
        with pytest.raises(InputError, match=r"whole network|must not see the image"):
            configure(name, method)
        return
    config = configure(name, method)
    before, after = (
        config.build(DataInfo.of(toy_dataset())).state_dict(),
        fit(config, toy_dataset()),
    )
    words = next(n for n in before if n.endswith(("word_embeddings.weight", "embedding.weight")))
    assert not after.weights[words].equal(before[words])


@pytest.mark.parametrize("check", ["learns", "updates", "resume"])
@pytest.mark.parametrize("encoder", ["tuned", "frozen", "vgqe"])
def test_contract(encoder, check):
    own = {"method.name": "hqd_em", "backbone.text_encoder": tiny_text()}
    own["backbone.freeze_text"] = encoder == "frozen"
    vgqe = {"method.name": "lmh", "backbone.text_encoder": "vgqe"}
    getattr(testing, f"check_{check}")(vgqe if encoder == "vgqe" else own)


@pytest.mark.parametrize("kind", ["roberta", "distilbert", "t5", "gpt2"])
def test_other_kinds_of_model_serve_too(kind):
    config = configure(tiny_text(kind), "css", method__question_prob=1, backbone__name="ban")
    assert fit(config, toy_dataset()).metrics["val/accuracy"] > 0


def test_the_raw_question_is_read_and_edits_drop_whole_words():
    encoder, inputs = built(tiny_text()).backbone.encoder, asking("How many Mugs?", "how many cups")
    assert pieces_read(encoder, inputs) == ["how many m ##u ##g ##s ?", "how many cup ##s"]
    hidden = inputs.tokens.clone()
    hidden[1, -2] = toy_dataset().vocabulary.pad_id
    edited = dataclasses.replace(inputs, tokens=hidden)
    assert pieces_read(encoder, edited) == ["how many m ##u ##g ##s ?", "how cup ##s"]


def test_hqd_em_shortens_words_and_not_pieces(monkeypatch):
    read, states = set(), pretrained_text.PretrainedText.states

    def watched(self, inputs):
        found = states(self, inputs)
        read.update(reading.ids for reading in found[2])
        return found

    monkeypatch.setattr(pretrained_text.PretrainedText, "states", watched)
    fit(configure(tiny_text(), "hqd_em"), toy_dataset())
    texts = transformers.AutoTokenizer.from_pretrained(tiny_text()).batch_decode(
        [[*ids] for ids in read], skip_special_tokens=True
    )
    assert {text for text in texts if text.startswith("how")} == {"how many", "how many cups"}
    assert {len(text.split()) for text in texts if text.startswith("what")} == {3, 4, 6}


@pytest.mark.parametrize("frozen", [False, True])
def test_each_word_has_a_sensitivity_and_its_vector_stands_for_it(frozen):
    backbone = built(tiny_text(), backbone__freeze_text=frozen, train__precision="float64").backbone
    inputs = asking("how many cups?", "what color is the red cup")
    inputs = dataclasses.replace(inputs, features=inputs.features.double())
    words = backbone.encoder.embed(inputs)
    logits = backbone(dataclasses.replace(inputs, word_embeddings=words)).logits
    torch.testing.assert_close(logits, backbone(inputs).logits)
    found = sensitivity(logits, torch.eye(4)[:2], words, train=False)
    assert (found.abs() > 1e-9).tolist() == [[False] * 3 + [True] * 3, [True] * 6]


@pytest.mark.parametrize("backbone", ["updn", "ban"])
@pytest.mark.parametrize("frozen", [False, True])
def test_an_answer_does_not_depend_on_the_rest_of_the_batch(backbone, frozen):
    method = built(tiny_text(), backbone__name=backbone, backbone__freeze_text=frozen)
    alone = method.predict(asking("how many")).scores
    beside = method.predict(asking("how many", "what color is the elephant there?")).scores
    torch.testing.assert_close(beside[:1], alone)


def test_a_model_keeps_its_weights_at_the_start_and_has_its_own_rate():
    loaded = transformers.AutoModel.from_pretrained(tiny_text()).state_dict()
    config = configure(tiny_text(), backbone__text_learning_rate=1e-6, train__batch_size=200)
    start = config.build(DataInfo.of(toy_dataset())).backbone.encoder
    torch.testing.assert_close(start.model.state_dict(), loaded, rtol=0, atol=0)
    end = fit(config, toy_dataset()).method().requires_grad_(False).backbone.encoder
    moved = max((end.model.state_dict()[name] - loaded[name]).abs().max() for name in loaded)
    assert moved == pytest.approx(1e-6, rel=0.2)  # one step of Adam
    assert (end.projection.weight - start.projection.weight.detach()).abs().max() == pytest.approx(
        1e-2, 0.01
    )


def test_frozen_word_vectors_stay():
    config = configure("gru", "css", backbone__freeze_text=True, method__question_prob=1)
    vectors = fit(config, toy_dataset()).weights["backbone.encoder.embedding.weight"]
    assert vectors[:-1].equal(torch.from_numpy(toy_dataset().embeddings))


def test_minilm_is_named_by_revision_and_frozen_weights_are_not_saved(tiny, tmp_path):
    flags = ["--set", f"backbone.text_encoder={MINILM}", "--set", "backbone.freeze_text=true"]
    result = result_here(
        "train", "--method", "gge", *small(tiny, tmp_path), *flags, "--name", "run"
    )
    model = api.load_model(tmp_path / "run")
    assert len(model.settings["backbone.text_revision"]) == 40
    assert max(file.stat().st_size for file in tmp_path.glob("run/**/*.safetensors")) < 2e6
    scores = model.evaluate(tiny.path.parent, split="val")
    assert scores["val/accuracy"] == pytest.approx(result["metrics"]["val/accuracy"])


def test_what_a_frozen_model_remembers_changes_no_bit():
    questions = [tuple(np.random.RandomState(n).randint(1000, 9000, 5 + n % 2)) for n in range(30)]
    model = pretrained_text.text_model(pinned.pin(MINILM))
    together = pretrained_text._Frozen(model).remembered(questions)
    for row in (1, 13, 29):
        assert pretrained_text._Frozen(model).remembered([questions[row]])[0].equal(together[row])


def test_a_folder_that_changed_is_refused_and_another_nodes_copy_serves(tmp_path):
    folder = Path(shutil.copytree(tiny_text(), tmp_path / "model"))
    (folder / "notes.txt").write_text("only here")
    fit(config := configure(str(folder)), toy_dataset()).save(tmp_path / "saved")
    files = pinned.content(source := config.outside_files()[0])
    (folder / "notes.txt").write_text("edited")
    with pytest.raises(InputError, match="model has changed since the run began"):
        pretrained_text.text_model(source)
    assert not pinned.is_here(source)
    pinned.receive(source, files)
    assert api.load_model(tmp_path / "saved").ask("how many cups", features=np.ones((3, 8)))


def test_combinations_that_cannot_work_are_refused_with_the_reason(tmp_path, tiny):
    empty = shutil.copytree(
        tiny_text(), tmp_path / "empty", ignore=shutil.ignore_patterns("token*")
    )
    for message, attempt in {
        "takes gru, vgqe or a model: ./absent does not exist": lambda: configure("./absent"),
        "no usable tokenizer": lambda: built(str(empty)),
        "transformers cannot load": lambda: configure(str(tmp_path)),
        "has none. Use method.hqd_subnet": lambda: configure(
            tiny_text(), "hqd_em", method__hqd_subnet="gru"
        ),
        "Set backbone.name=lxmert": lambda: configure(tiny_lxmert(8)),
        "must name an LXMERT": lambda: configure(tiny_text(), backbone__name="lxmert"),
        "regions of 5 features": lambda: configure(tiny_lxmert(5), backbone__name="lxmert"),
        "class name of each region": lambda: configure("vgqe").check(DataInfo.of(tiny)),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_lxmert_gives_what_transformers_gives():
    backbone, inputs = (
        built(tiny_lxmert(8), backbone__name="lxmert").backbone,
        asking("How many cups?", "what"),
    )
    pieces = transformers.AutoTokenizer.from_pretrained(tiny_lxmert(8))(
        [*inputs.texts], padding=True, return_tensors="pt"
    )
    theirs = transformers.LxmertModel.from_pretrained(tiny_lxmert(8))(
        **pieces,
        visual_feats=inputs.features,
        visual_pos=inputs.boxes,
        visual_attention_mask=inputs.visible.float(),
        output_attentions=True,
    )
    ours = backbone(inputs)
    torch.testing.assert_close(ours.joint, theirs.pooled_output)
    torch.testing.assert_close(ours.attention, theirs.cross_encoder_attentions[-1][:, :, 0].mean(1))
    blank = dataclasses.replace(inputs, features=inputs.features * 0)
    assert backbone(blank).question.equal(ours.question)


@pytest.mark.parametrize("backbone", ["updn", "lxmert"])
def test_the_baseline_and_the_control_read_with_the_same_encoder(tiny, tmp_path, backbone):
    model = tiny_lxmert(DataInfo.of(tiny).feature_size) if backbone == "lxmert" else tiny_text()
    flags = [
        "--set",
        f"backbone.name={backbone}",
        "--set",
        f"backbone.text_encoder={model}",
        "--seeds",
        1,
    ]
    flags += ["--set", "train.epochs=1", "--trials", 1, *small(tiny, tmp_path)]
    result_here("compare", "--space", "baseline", "--space", "gge", *flags)
    models = [api.load_model(path) for path in tmp_path.glob("*/checkpoints/*/model.safetensors")]
    found = {m.settings["method.name"]: m.settings["backbone.text_encoder"] for m in models}
    assert found == dict.fromkeys(["baseline", "gge", "question_only"], model)


def test_vgqe_looks_at_the_region_whose_class_the_word_names():
    encoder = built("vgqe").backbone.encoder
    with torch.no_grad():
        encoder.embedding.weight[:-1] = 10 * torch.eye(len(encoder.embedding.weight) - 1, 8)
    words = torch.from_numpy(encode_text(["red", "cup"], toy_dataset().vocabulary)[0]).long()

    def reading(features):
        inputs = Inputs(features[None], words[1:], region_words=words[None, :, -3:])
        return encoder(inputs)[0, -1]

    features = torch.rand(2, 8)
    assert reading(features * torch.tensor([[9], [1]])).allclose(reading(features), atol=1e-4)
    assert not reading(features + torch.tensor([[0], [1]])).allclose(reading(features), atol=1e-3)


def test_a_backbone_with_a_setting_of_the_same_name_keeps_it(tmp_path):
    (file := tmp_path / "own.py").write_text(
        "from raygge.backbones.updn import UpDn\n\n"
        "class Own(UpDn):\n"
        "    class Config(UpDn.Config):\n"
        "        text_encoder: str = 'my-lstm'\n"
        "        freeze_text: bool = True\n"
    )
    settings = {"method.name": "baseline", "backbone.name": f"{file}:Own"}
    ours, plain = (
        toy_config(settings | own, epochs=1, batch_size=100)
        for own in ({}, {"backbone.name": "updn"})
    )
    assert ours.backbone.text_encoder == "my-lstm"
    torch.testing.assert_close(*(fit(config, toy_dataset()).weights for config in (ours, plain)))


@pytest.mark.parametrize("method", ["hint", "scr", "mfe"])
def test_vgqe_leaves_cudnn_out_where_a_second_derivative_follows(monkeypatch, method):
    seen, forward = set(), VGQE.forward

    def watched(encoder, inputs):
        def note(*_):
            seen.add((inputs.features.requires_grad, torch.backends.cudnn.enabled))

        with encoder.gru.register_forward_pre_hook(note):
            return forward(encoder, inputs)

    monkeypatch.setattr(VGQE, "forward", watched)
    fit(configure("vgqe", method), toy_dataset())
    assert (True, True) not in seen
    assert {(True, False), (False, True)} <= seen
