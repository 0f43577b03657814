from types import SimpleNamespace

import numpy as np
import pytest

import dhd
from dhd.evaluate.also_true import also_true
from dhd.manifest.vocabulary import Vocabulary

WORDS = Vocabulary(("open", "turn", "turn off"), ("door", "light switch", "nuts, salted"))


def read(*cells, column="also_true"):
    rows = SimpleNamespace(source="m.csv", lines=range(2, 9), extra={column: list(cells)})
    rows.condition, rows.object = ["open", ""], ["window", ""]
    found = also_true(rows, np.arange(len(cells)), WORDS)
    return [(place, WORDS.conditions[pair // 3], WORDS.objects[pair % 3]) for place, pair in found]


@pytest.mark.parametrize(
    "cell",
    [
        "open door;turn off light switch",
        " Open  DOOR | Turn Off Light Switch ;",
        "open the door, turn off a light switch.",
        "open_door\nturn-off:light_switch",
        "open,door;turn off,light switch",
        "['open door', 'turn off light switch']",
        '[["open", "door"], ["turn off", "light switch"]]',
    ],
)
def test_pairs_as_people_type_them(cell, caplog):
    found = read("", "N/A", cell, column="Also True")
    assert found == [(2, "open", "door"), (2, "turn off", "light switch")]
    assert not caplog.text


def test_a_label_may_hold_a_comma():
    assert read("open nuts, salted, turn door") == [
        (0, "open", "nuts, salted"),
        (0, "turn", "door"),
    ]


def test_a_label_of_rows_outside_the_splits_is_no_query():
    assert read("turn window; turn door") == [(0, "turn", "door")]


@pytest.mark.parametrize("entry", ["open dor", "door open", "shut door", "open door turn door"])
def test_an_unknown_pair_is_refused(entry):
    with pytest.raises(dhd.DhdError, match=rf"m\.csv, row 3: '{entry}'.*the condition first"):
        read("open door", f"{entry}; turn door")
