"""The split that a new or corrected label goes to."""

from collections.abc import Sequence

from dhd.manifest.labels import Label, LabelledTable, Tally, words_of

HELD_OUT = ("val", "test")


def with_splits(labelled: LabelledTable, labels: Sequence[Label]) -> list[Label]:
    """Held-out footage stays held out, unless it has a word that training could not do without.

    A label's own `split` serves where the file does not decide one.
    """
    labels = [label._replace(split=_split_of(labelled, label)) for label in labels]
    change = Tally()
    for label in labels:
        change.add(label)
        if entry := labelled.by_id.get(label.id):
            change.add(entry.label, -1)
    before = labelled.tally.train_words
    return [
        label._replace(split="train")
        if label.pair and not all(before[w] + change.train_words[w] for w in words_of(label))
        else label
        for label in labels
    ]


def _split_of(labelled: LabelledTable, label: Label) -> str:
    old = entry.label if (entry := labelled.by_id.get(label.id)) else Label(*label[:3])
    if old.split in HELD_OUT:
        return old.split
    if label.pair is None:
        return ""
    # Its old word, perhaps mistyped, may have moved it to train.
    given = labelled.tally.given_train_words
    was_moved = old.labelled_at and not all(given[word] for word in words_of(old))
    if old.split and old.span == label.span and not was_moved:
        return old.split
    others = (entry.label for entry in labelled.of_file(label.path))
    held_out = (other.split for other in others if other.split in HELD_OUT and other.overlap(label))
    return next(held_out, label.split or "train")
