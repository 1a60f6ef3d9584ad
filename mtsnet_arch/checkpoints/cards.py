"""The card that travels with weights: what they are for, how they were made, and their terms."""

from collections.abc import Mapping
from typing import Any

from mtsnet_arch.errors import InputError

AUTHORS_LICENCE = "CC BY-NC 4.0"
AUTHORS_NOTICE = f"These weights come from those of Yamac and others: {AUTHORS_LICENCE}, for non-commercial use only."
SHOWN = ("task", "data", "steps", "scores", "licence")


def with_terms(card: Mapping[str, Any]) -> dict[str, Any]:
    """The authors' terms in words, for readers of the file who do not know our keys."""
    if not card.get("from_authors"):
        return dict(card)
    if card.get("licence", AUTHORS_LICENCE) != AUTHORS_LICENCE:
        raise InputError(f"the licence cannot be {card['licence']!r}. {AUTHORS_NOTICE}")
    return {**card, "licence": AUTHORS_LICENCE, "notice": AUTHORS_NOTICE}


def describe_card(card: Mapping[str, Any]) -> dict[str, str]:
    """A line for each entry, or nothing for a card that says nothing."""
    if not any(card.get(name) for name in (*SHOWN, "from_authors")):
        return {}
    lines = {name: _in_words(card.get(name)) or "not stated" for name in SHOWN}
    return lines | ({"licence": AUTHORS_LICENCE, "notice": AUTHORS_NOTICE} if card.get("from_authors") else {})


def _in_words(value: Any) -> str:
    match value:
        case None:
            return ""
        case float():
            return f"{value:.4f}"
        case list():
            return ", ".join(map(_in_words, value))
        case dict():
            separator = "; " if any(isinstance(entry, dict) for entry in value.values()) else ", "
            return separator.join(f"{_in_words(name)} {_in_words(entry)}" for name, entry in value.items())
    return "".join(letter if letter.isprintable() else " " for letter in str(value))  # a stranger may have written it
