"""The heads that compare frames with text, on a real though tiny text tower."""

import json
import shutil

import numpy as np
import pytest
import torch
from support.encoders import tiny_sentences
from support.media import write_manifest
from support.synthetic import labels

import dhd
from dhd.cache.text import add_text, read_text
from dhd.manifest.prompts import Prompter
from dhd.manifest.vocabulary import Vocabulary


@pytest.mark.parametrize(
    ("conditions", "sentence"),
    [
        (("turn on", "cut", "tie"), "a person turning on a tap"),
        (("put-down", "wash"), "a person putting down a tap"),
        (("opening", "closing"), "a person opening a tap"),
        (("open", "rusty", "sliced", "ancient"), "a open tap"),
        (("green", "red", "blue", "yellow", "black", "white"), "a green tap"),
        (("empty", "open", "closed", "full", "clean", "dirty", "wet", "dry"), "a empty tap"),
        (("open", "close"), "a person opening a tap"),
        (("opens", "closes", "cuts", "takes"), "a person opening a tap"),
    ],
)
def test_verbs_are_told_from_attributes(conditions, sentence):
    assert Prompter(Vocabulary(conditions, ("tap",))).pair(conditions[0], "tap") == sentence


@pytest.fixture
def cache(tmp_path, cli):
    """Each clip is its sentence's embedding, plus a large offset that all clips share."""
    rows = [(c, o, "" if o == "lemon" else s) for c, o, s in labels()]
    table = [
        {"path": f"{i}.jpg", "condition": c * bool(s), "object": o * bool(s), "split": s}
        for i, (c, o, s) in enumerate(rows)
    ]
    write_manifest(tmp_path / "m.csv", table)
    tower = tiny_sentences(tmp_path / "tower")

    def imported(name, features):
        np.save(tmp_path / "f.npy", features)
        flags = "--text-encoder", tower, "--aligned", "-o", tmp_path / name
        cli("cache", "import", tmp_path / "m.csv", tmp_path / "f.npy", *flags)
        return dhd.FeatureCache(tmp_path / name)

    gerunds = {"close": "closing"}
    sentences = [f"a person {gerunds.get(c, c + 'ing')} a {o}" for c, o, _ in rows]
    text = imported("blank", np.ones((len(rows), 24))).embed_text("pair", sentences)
    text = (text - text.mean(0)) / text.std(0).mean()
    return imported("cache", text + 3 * np.random.default_rng(0).normal(size=24))


def test_zero_shot_centres_frames_and_sentences(cache, tmp_path):
    plain = {"centred": False, "sentences": False}
    before = dhd.fit(cache, tmp_path / "plain", head="zero-shot", config=plain).evaluate()
    assert before.auc < 50 < 80 < dhd.fit(cache, tmp_path / "run", head="zero-shot").evaluate().auc


def train_plus(cache, folder, **settings):
    return dhd.fit(cache.path, folder, head="dhd-plus", config={"epochs": 1, **settings})


def test_a_new_word_is_read_in_sentences_as_the_trained_ones_were(cache, tmp_path):
    run = dhd.Run.load(train_plus(cache, tmp_path / "run").path)
    words = run.lexicon(run.vocabulary.extended([], ["lemon"])).objects
    sentences = [f"a person {how} a lemon" for how in ("using", "with", "holding")]
    torch.testing.assert_close(
        words.prompts[0].numpy(), cache.embed_text("pair", sentences).mean(0)
    )
    scores = [best.score for (best,) in run.predict(range(len(cache)), object="lemon", top=1)]
    assert all(not cache.rows.object[row] for row in np.argsort(scores)[-10:])


def test_without_the_text_encoder_training_gives_the_same_model_or_none(cache, tmp_path):
    def text_used(run):
        return json.loads((run.path / "run.json").read_text())["text"]

    usual = train_plus(cache, tmp_path / "with")
    shutil.rmtree(tmp_path / "tower")
    dhd.encoders.stored._loaded.cache_clear()
    without = train_plus(cache, tmp_path / "without")
    assert (without.weights_digest, without.validation) == (usual.weights_digest, usual.validation)
    assert text_used(without) == "sentences"

    labels_alone = read_text(cache.path) | {"pair": {}}
    shutil.rmtree(cache.path / "text")
    add_text(cache.path, labels_alone)
    with pytest.raises(dhd.DhdError, match=r"needs the text encoder.*text_score=false"):
        train_plus(cache, tmp_path / "refused")
    assert text_used(train_plus(cache, tmp_path / "refused", text_score=False)) == "labels"
