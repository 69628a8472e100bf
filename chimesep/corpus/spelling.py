"""Text normalisation, which maps the words of transcripts to the spelling of a grammar."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from chimesep.corpus.manifest import Utterance

OPENING_PUNCTUATION = "\"'“‘„«¿¡"  # noqa: RUF001
SIGNIFICANT_SYMBOLS = "#%&*-/@\\_"  # Unicode classifies these as punctuation, but c# is not c


def normalise_transcripts(
    utterances: Sequence[Utterance], vocabulary: Sequence[str]
) -> list[Utterance]:
    """Respell each word as in the vocabulary, and remove tokens that are only punctuation."""
    respell = make_respeller(vocabulary)
    return [u._replace(words=tuple(filter(None, map(respell, u.words)))) for u in utterances]


def list_vocabulary(utterances: Sequence[Utterance]) -> list[str]:
    """Return the sorted distinct words, each in the most frequent of its equivalent spellings."""
    counts = Counter(word for utterance in utterances for word in utterance.words)
    spellings: dict[str, str] = {}
    for token, _ in counts.most_common():
        *_, word = _strip_punctuation_stepwise(unicodedata.normalize("NFC", token))
        spellings.setdefault(_fold_case(word), word)
    return sorted(filter(None, spellings.values()))


def make_respeller(vocabulary: Sequence[str]) -> Callable[[str], str]:
    """Return a function that finds a token's word, ignoring case, punctuation and Unicode form.

    A token that matches several words, or none, is unchanged. One of only punctuation gives "".
    """
    exact_matches = {unicodedata.normalize("NFC", word): word for word in vocabulary}
    exact_matches |= {word: word for word in vocabulary}
    caseless_matches = defaultdict(list)
    for word in vocabulary:
        caseless_matches[_fold_case(word)].append(word)

    @cache
    def normalise_token(token: str) -> str:
        for text in _strip_punctuation_stepwise(token):
            composed = unicodedata.normalize("NFC", text)
            if word := exact_matches.get(text) or exact_matches.get(composed):
                return word
            if len(words := caseless_matches.get(_fold_case(text), [])) == 1:
                return words[0]
        return token if text else ""

    return normalise_token


def _fold_case(word: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", word).casefold())


def _strip_punctuation_stepwise(text: str) -> Iterator[str]:
    """Yield the text, then without opening punctuation, then without each trailing mark in turn."""
    yield text
    text = text.lstrip(OPENING_PUNCTUATION)
    yield text
    while text and unicodedata.category(text[-1])[0] == "P" and text[-1] not in SIGNIFICANT_SYMBOLS:
        text = text[:-1]
        yield text
