"""Matching the tokens of an external system's text to known words or speaker names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?%?", re.IGNORECASE)
_PUNCTUATION = "\"'`‘’“”„«»()[]{}.,;:!?…。、|"  # noqa: RUF001


class TokenMatcher:
    """Looks up a token exactly, and then without regard to case and enclosing punctuation."""

    def __init__(self, values_by_spelling: Mapping[str, str]) -> None:
        self._exact_values = values_by_spelling
        self._folded_values = defaultdict(set)
        for spelling, value in values_by_spelling.items():
            self._folded_values[_fold_case(spelling)].add(value)

    def find_value(self, token: str) -> str | None:
        """Return the token's value, or None if the token is unknown or ambiguous."""
        for spelling in token, token.strip("\"'"), strip_punctuation(token):
            if spelling in self._exact_values:
                return self._exact_values[spelling]
            if len(values := self._folded_values.get(_fold_case(spelling), set())) == 1:
                return min(values)
        return None


def strip_punctuation(token: str) -> str:
    """Remove enclosing quotes, brackets and punctuation. A leading decimal point is kept."""
    return token if re.fullmatch(r"\.\d+", token) else token.strip(_PUNCTUATION + " ")


def is_number(token: str) -> bool:
    """Return whether a token is a number, such as a confidence or a log-likelihood."""
    return bool(_NUMBER.fullmatch(strip_punctuation(token)))


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
