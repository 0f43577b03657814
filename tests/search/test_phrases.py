import random
import subprocess
import sys

import pytest

from dhd.base.errors import DhdError
from dhd.manifest.vocabulary import Vocabulary
from dhd.search.words.phrases import PhraseParser

PARSER = PhraseParser(
    Vocabulary(
        ("cut", "dry", "move left", "open", "peel", "pick", "pick up", "put on", "red", "slice",
         "stir", "take", "turn off", "turn on", "water", "faux leather"),
        ("cutting board", "door", "glass", "knife", "lemon", "lemon peel", "peel", "plant", "slice",
         "tap", "water", "boots.ankle", "crème fraîche"),
    )
)  # fmt: skip


@pytest.mark.parametrize(
    ("phrase", "wanted"),
    [
        ("opening the door", ("open", "door")),
        ("where does someone peel a lemon?", ("peel", "lemon")),
        ("the door is opened", ("open", "door")),
        ("she took the knives", ("take", "knife")),
        ("dries glasses", ("dry", "glass")),
        ("stirring crème fraîche", ("stir", "crème fraîche")),
        ("slicing lemons", ("slice", "lemon")),
        ("picks the knife up", ("pick up", "knife")),
        ("turn the tap off", ("turn off", "tap")),
        ("turning on the tap", ("turn on", "tap")),
        ("the knife moves left", ("move left", "knife")),
        ("take the cutting board", ("take", "cutting board")),
        ("cutting board", (None, "cutting board")),
        ("cut the lemon peel", ("cut", "lemon peel")),
        ("water the plant", ("water", "plant")),
        ("stir the water", ("stir", "water")),
        ("a red door", ("red", "door")),
        ("faux leather ankle boots", ("faux leather", "boots.ankle")),
        ("peeling", ("peel", None)),
        ("the peel", (None, "peel")),
        ("doors", (None, "door")),
        ("peel a blood orange", ("peel", "blood orange")),
        ("someone polishes the glass", ("polishes", "glass")),
        ("pour water", ("pour", "water")),
        ("juggle the bowling pins", ("juggle", "bowling pins")),
        ("juggling", ("juggling", None)),
        ("banana", (None, "banana")),
        ("cut a lemon with a knife", ("cut", "lemon")),
        ("cut a mango with a knife", ("cut", "mango")),
        ("polish the mango with a knife", ("polish", "mango")),
        ("put the knife on the cutting board", ("put on", "knife")),
        ("take the glasses under the tap", ("take", "glass")),
        ("take a lemon from the peel", ("take", "lemon")),
        ("take the lemon knife", ("take", "knife")),
        ("take a pair of tongs", ("take", "tongs")),
        ("take down the mango", ("take", "mango")),
        ("take a photo", ("take", "photo")),
        ("a knife cuts a mango", ("cut", "mango")),
        ("a lemon is cut with a knife", ("cut", "lemon")),
        ("a mango being cut with a knife", ("cut", "mango")),
        ("the lemon is grated on the cutting board", ("grated", "lemon")),
        ("a knife for cutting", ("cut", "knife")),
        ("the lemon in the water", (None, "lemon")),
        ("can you find doors", (None, "door")),
        ("please search for door videos", (None, "door")),
        ("a woman with a knife", (None, "knife")),
        ("a man is peeling", ("peel", None)),
        ("a man juggling", ("juggling", None)),
        ("a man", (None, "man")),
        ("the chef lifts the knife", ("lifts", "knife")),
        ("the chef is slowly lifting a knife", ("lifting", "knife")),
        ("open it slowly", ("open", None)),
        ("open the can", ("open", "can")),
        ("switch on the lamp", ("switch on", "lamp")),
        ("lift up boxes", ("lift up", "boxes")),
        ("a bright green door", ("bright green", "door")),
        ("the door is painted", ("painted", "door")),
        ("the bowling pins", (None, "bowling pins")),
        ("a plant in the rain", (None, "plant")),
    ],
)
def test_reads_a_phrase(phrase, wanted):
    assert PARSER.read(phrase)[:2] == wanted


INFLECTING = PhraseParser(
    Vocabulary(
        ("airfry", "bite", "cut", "do", "get", "hold", "hop", "hope", "julienne", "lay", "lie",
         "saute", "sliced", "take", "tap", "tape", "unbox", "use", "vlog", "wind"),
        ("box", "can", "hoodie", "knife", "leaf", "light", "pan", "pane", "plier", "tongs",
         "ziploc"),
    )
)  # fmt: skip


@pytest.mark.parametrize(
    ("phrase", "wanted"),
    [
        ("taping the box", ("tape", "box")),
        ("tapping the box", ("tap", "box")),
        ("taped panes", ("tape", "pane")),
        ("tapped pans", ("tap", "pan")),
        ("hoping", ("hope", None)),
        ("hopping", ("hop", None)),
        ("took the knives", ("take", "knife")),
        ("held the leaves", ("hold", "leaf")),
        ("cut boxes", ("cut", "box")),
        ("the leaf was bitten", ("bite", "leaf")),
        ("wound the light", ("wind", "light")),
        ("lying", ("lie", None)),
        ("laying", ("lay", None)),
        ("slicing a leaf", ("sliced", "leaf")),
        ("he gets the knife", ("get", "knife")),
        ("using a tong", ("use", "tongs")),
        ("take the pliers", ("take", "plier")),
        ("take the lighter", ("take", "lighter")),
        ("where does someone wash a pan", ("wash", "pan")),
        ("could you find mangoes", (None, "mangoes")),
        ("the bright red box", ("bright red", "box")),
        ("the top left pane", ("top left", "pane")),
        # The dictionary lacks these.
        ("julienning", ("julienne", None)),
        ("sauteed", ("saute", None)),
        ("airfried", ("airfry", None)),
        ("vlogging", ("vlog", None)),
        ("unboxes hoodies", ("unbox", "hoodie")),
        ("unboxing ziplocs", ("unbox", "ziploc")),
    ],
)
def test_reads_inflections(phrase, wanted):
    assert INFLECTING.read(phrase)[:2] == wanted


def test_a_known_plural_may_still_be_a_verb():
    parser = PhraseParser(Vocabulary(("slice", "water"), ("slices", "water")))
    assert parser.read("he slices the water")[:2] == ("slice", "water")


def test_only_inflections_load_the_dictionary_and_nothing_loads_spacy():
    script = """
import sys
from dhd.manifest.vocabulary import Vocabulary
from dhd.search.words.phrases import PhraseParser

reader = PhraseParser(Vocabulary(("pick up",), ("knife",)))
assert reader.read("pick the knife up")[:2] == ("pick up", "knife")
assert not any("lemminflect" in name for name in sys.modules)
assert reader.read("picking up knives")[:2] == ("pick up", "knife")
assert not {"spacy", "lemminflect"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_looks_only_for_the_word_that_is_not_given():
    assert PARSER.read("water", condition="stir")[:2] == ("stir", "water")
    assert PARSER.read("water", object="plant")[:2] == ("water", "plant")


def test_either_thing_of_a_template_may_be_its_object():
    drop = "dropping something into something"
    parser = PhraseParser(Vocabulary((drop,), ("box", "pen")))
    assert parser.read("dropping a pen into a box")[:2] == (drop, "pen")
    assert parser.read("dropping a shell into a box")[:2] == (drop, "box")


def test_a_known_person_is_the_object_only_if_nothing_else_is():
    parser = PhraseParser(Vocabulary(("open", "stand"), ("door", "man")))
    assert parser.read("a man is standing")[:2] == ("stand", "man")
    assert parser.read("a man opens boxes")[:2] == ("open", "boxes")
    assert parser.read("man playing piano")[:2] == ("playing", "piano")


def test_any_words_are_read_as_something_or_refused():
    words = "the a on with of and man cut peel water knife mango lifts slowly up photo".split()  # noqa: SIM905
    rng = random.Random(0)
    for _ in range(400):
        phrase = " ".join(rng.choices(words, k=rng.randint(1, 6)))
        try:
            assert any(PARSER.read(phrase)), phrase
        except DhdError:
            assert {"cut", "knife", "mango"}.isdisjoint(phrase.split()), phrase


def test_says_which_words_it_ignores(run, caplog):
    run.search("slowly open the door")
    assert "ignoring 'slowly'" in caplog.text
