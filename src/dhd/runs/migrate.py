"""Completing what earlier releases stored of a run, so that other code knows only today's form."""

from typing import Any

from dhd.heads.registry import BUILT_IN

# The settings that 0.1 or 0.2 lacked, each with the value that behaves as that release did.
_ADDED_TO_LOOP = {"validation_samples": 0, "pair_prior": False, "patience": 0}
_ADDED_TO_HEAD: dict[str, dict[str, Any]] = {
    "dhd": {
        "input_dropout": 0.0,
        "second_temperature": 1.0,
        "zero_keys": False,
        "unseen_margin": 0.0,
        "pair_weight": 0.0,
        "condition_mlp": False,
    },
    "dhd-plus": {
        **dict.fromkeys(("centres", "prototypes", "text_score", "tune_weights", "grid"), False),
        "neighbours": 0,
    },
    "zero-shot": {"centred": False, "sentences": False},
}
# The settings whose defaults have changed since. Any other stored value was its user's choice.
_RETUNED_IN_LOOP = ("epochs", "batch_size", "learning_rate", "warmup_epochs", "weight_decay")
_RETUNED_IN_HEAD = {
    "dhd": ("width", "dropout", "temperature", "eps_condition", "eps_object"),
    "dhd-plus": ("memory_size",),
}


def migrate_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Give a run, or a sweep's setting, a whole `config` and its `kept_defaults`.

    Those stand in for today's defaults, so that the command which made it still resumes it.
    """
    if "kept_defaults" in stored:
        return stored
    head = stored["head"]
    added = _ADDED_TO_LOOP | _ADDED_TO_HEAD.get(head, {})
    config = added | stored["config"]
    changed = {*added, "average_epochs", *_RETUNED_IN_HEAD.get(head, ())}
    changed.update(_RETUNED_IN_LOOP if head in BUILT_IN else ())
    kept = {key: value for key, value in config.items() if key in changed}
    return stored | {"config": config, "kept_defaults": kept}


def migrate_run(description: dict[str, Any]) -> dict[str, Any]:
    """0.1 stored no digests, and neither it nor 0.2 the source of a user's head."""
    return {"digests": {}, "head_source": None} | migrate_settings(description)
