"""Run two labellers on each caption, and choose between them where they disagree."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from dhd.base.progress import progress
from dhd.datasets.captions.clauses import separate_clauses
from dhd.datasets.captions.labels import NO_LABEL, Label
from dhd.datasets.captions.parser_labeller import spacy_labels, stanza_labels
from dhd.datasets.captions.rule_labeller import label_by_rules
from dhd.datasets.captions.sentences import Sentence, tokenize, with_subject
from dhd.datasets.captions.spelling import find_corrections, is_sure_correction


@dataclass(frozen=True)
class CaptionLabels:
    """One caption's label, the alternative to it, and its spelling corrections."""

    label: Label
    """The likelier of the two labellers' labels."""
    other: Label
    corrections: tuple[tuple[str, str], ...]

    @property
    def agreed(self) -> bool:
        return self.label == self.other


def label_captions(
    captions: Sequence[str], *, second: str = "rules", keep_words: Collection[str] = ()
) -> dict[str, CaptionLabels]:
    """The labels of each distinct caption. `second`, which checks spaCy, is rules or stanza."""
    written = {caption: tokenize(caption) for caption in dict.fromkeys(captions)}
    distinct = list(dict.fromkeys(written.values()))
    fixes = find_corrections(distinct, keep_words)
    corrected = {words: _prepared(words, fixes) for words in distinct}
    # Batches of like length parse faster.
    sentences = sorted(dict.fromkeys(corrected.values()), key=len)
    seconds = stanza_labels(sentences) if second == "stanza" else map(label_by_rules, sentences)
    labels = {}
    with progress("Labelling captions", len(sentences)) as advance:
        for words, *both in zip(sentences, seconds, spacy_labels(sentences), strict=True):
            labels[words] = both
            advance(1)

    agreed = [one for one, other in labels.values() if one == other != NO_LABEL]
    verbs, objects = {v.split()[0] for v, _ in agreed}, {o.split()[-1] for _, o in agreed}
    attested = {labels[corrected[w]][0] for w in distinct if fixes.keys().isdisjoint(w)}
    sure_fixes = {word: fix for word, fix in fixes.items() if is_sure_correction(word, fix)}

    def support(label: Label) -> tuple[bool, bool]:
        """A label beats none, and so does one whose verb and noun other captions agreed on."""
        verb, noun = label[0].partition(" ")[0], label[1].rpartition(" ")[2]
        return label != NO_LABEL, verb in verbs and noun in objects

    results = {}
    for caption, words in written.items():
        # The sort is stable, so a tie goes to the second labeller. The rules were right more often.
        label, other = sorted(labels[corrected[words]], key=support, reverse=True)
        corrections = tuple((word, fixes[word]) for word in dict.fromkeys(words) if word in fixes)
        # Both labellers saw the corrected words, so they cannot vouch for a correction.
        if corrections and label == other and label not in attested:
            as_typed = label_by_rules(_prepared(words, sure_fixes))
            other = label if as_typed == NO_LABEL else as_typed
        results[caption] = CaptionLabels(label, other, corrections)
    return results


def _prepared(words: Sentence, fixes: Mapping[str, str]) -> Sentence:
    return separate_clauses(with_subject(tuple(fixes.get(word, word) for word in words)))
