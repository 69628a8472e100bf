"""A parser for the JSpeech Grammar Format (W3C note, 2000), without imports and recursion."""

import re
from collections import deque
from collections.abc import Sequence

from chimesep.corpus.slots import (
    MAX_TERMS,
    Phrase,
    compute_depth,
    make_choice_slot,
    parse_phrase,
    parse_weights,
)
from chimesep.messages import prefix_errors, suggest_name

SUFFIXES = (".jsgf", ".gram")
MAX_DEPTH = 50
DEPTH_MESSAGE = (
    f"rules, brackets, + and * are nested beyond the limit of {MAX_DEPTH} levels: simplify them"
)
TOKEN = re.compile(
    r"""(?P<ignored> (?i:\#JSGF)[^;\n]*  # the header, which may follow a comment
        | //[^\n]* | /\*.*?\*/ )  # comments
    | /[\d.\seEfF+-]+/  # weights
    | /\*  # the start of an unterminated comment
    | "(?:\\.|[^"\\])*" | \{(?:\\.|[^}\\])*\} | <[^<>\s]+>  # quoted words, tags and rule names
    | [^\s;=|*+<>()\[\]{}/"]+ | \S  # words and reserved characters""",
    re.VERBOSE | re.DOTALL,
)
RESERVED_CHARACTERS = set(';=|*+<>()[]{}/"')


def parse_jsgf(text: str) -> Phrase:
    """Return the union of all public rules. Raise ValueError if the grammar is invalid.

    >>> [slot.choices for slot in parse_jsgf("public <order> = go (up | down);")]
    [('go',), ('up', 'down')]
    """
    rules: dict[str, list[str]] = {}
    public_names = []
    statement = []
    for token in TOKEN.finditer(text):
        if token["ignored"]:
            continue
        if token[0] == "/*":
            line_number = text.count("\n", 0, token.start()) + 1
            raise ValueError(f"the comment at line {line_number} is not terminated: add */")
        if token[0] != ";":
            statement.append(token[0])
            continue
        match statement:
            case [] | ["grammar", _]:
                pass
            case ["grammar", name, *rest] if "=" in rest:
                raise ValueError(f"`grammar {name}` is not terminated: add a semicolon")
            case ["import", *names]:
                raise ValueError(
                    f"the grammar imports {' '.join(names)}: copy those rules into this file"
                )
            case ["public", name, "=", *body] | [name, "=", *body] if name.startswith("<"):
                if name in rules:
                    raise ValueError(f"the rule {name} is defined twice: keep only one")
                rules[name] = body
                if statement[0] == "public":
                    public_names.append(name)
            case _:
                raise ValueError(
                    f"`{' '.join(statement[:4])}` is not a rule definition: write `<name> = ...;`"
                )
        statement = []
    if statement:
        raise ValueError(f"`{' '.join(statement[:4])}` is not terminated: add a semicolon")
    if not public_names:
        raise ValueError("no rule is public: write `public` before the rule for a whole sentence")
    for name in rules:  # validates unused rules too, in linear time
        _RuleParser(rules, expand_references=False).expand_rule(name, ())
    parser = _RuleParser(rules, expand_references=True)
    return _check_depth(_join_alternatives([parser.expand_rule(name, ()) for name in public_names]))


def _check_depth(phrase: Phrase) -> Phrase:
    if compute_depth(phrase) > MAX_DEPTH:
        raise ValueError(DEPTH_MESSAGE)
    return phrase


def _join_alternatives(phrases: list[Phrase], weights: Sequence[float] = ()) -> Phrase:
    return phrases[0] if len(phrases) == 1 else (make_choice_slot(phrases, weights=weights),)


class _RuleParser:
    """A recursive-descent parser. MAX_TERMS applies to the sum of all rules that it expands.

    Without `expand_references`, a rule reference is only checked, and gives an empty phrase.

    `rule_stack` has the name of the enclosing rule at each level of nesting, the innermost last.
    """

    def __init__(self, rules: dict[str, list[str]], *, expand_references: bool) -> None:
        self._rules = rules
        self._expand_references = expand_references
        self._term_count = 0

    def expand_rule(self, name: str, rule_stack: tuple[str, ...]) -> Phrase:
        if name == "<NULL>":
            return ()
        if name not in self._rules:
            name = f"<{name[1:].rpartition('.')[2]}"  # removes a qualifying grammar name
        if name not in self._rules:
            raise ValueError(f"there is no rule {name}: {suggest_name(name, self._rules)}")
        if name in rule_stack:
            raise ValueError(f"the rule {name} is recursive: write repetition with + or *")
        if rule_stack and not self._expand_references:
            return ()
        return self._parse_alternatives(deque([*self._rules[name], ";"]), ";", (*rule_stack, name))

    def _parse_alternatives(
        self, tokens: deque[str], terminator: str, rule_stack: tuple[str, ...]
    ) -> Phrase:
        phrases: list[Phrase] = []
        weight_texts = []
        while True:
            if tokens[0].startswith("/") and tokens[0] != "/":
                weight_texts.append(tokens.popleft()[1:-1].strip().rstrip("fF"))
            slots = list(self._parse_term(tokens, rule_stack))
            while tokens[0] not in ("|", ")", "]", ";"):
                slots += self._parse_term(tokens, rule_stack)
            phrases.append(tuple(slots))
            token = tokens.popleft()
            if token == terminator:
                with prefix_errors(f"in the rule {rule_stack[-1]}"):
                    return _join_alternatives(phrases, parse_weights(weight_texts, len(phrases)))
            if token != "|":
                raise ValueError(
                    f"in the rule {rule_stack[-1]}, expected {terminator}, got {token}"
                )

    def _parse_term(self, tokens: deque[str], rule_stack: tuple[str, ...]) -> Phrase:
        self._term_count += 1
        if self._term_count > MAX_TERMS:
            raise ValueError(
                f"at the rule {rule_stack[0]}, the expanded grammar exceeds the limit of "
                f"{MAX_TERMS:,} terms: simplify it"
            )
        if len(rule_stack) > MAX_DEPTH:
            raise ValueError(DEPTH_MESSAGE)
        token = tokens.popleft()
        rule_name = rule_stack[-1]
        nested_stack = (*rule_stack, rule_name)
        if token == "(":
            phrase = self._parse_alternatives(tokens, ")", nested_stack)
        elif token == "[":
            phrase = (make_choice_slot([self._parse_alternatives(tokens, "]", nested_stack), ()]),)
        elif token == "=":
            raise ValueError(f"the rule {rule_name} is not terminated: add a semicolon")
        elif token in RESERVED_CHARACTERS or token.startswith(("{", "/")):
            raise ValueError(f"in the rule {rule_name}, expected a word, got {token}")
        elif token.startswith("<"):
            if tokens[0] == "=":
                return ()  # the next rule's name: the following "=" reports the missing semicolon
            phrase = self.expand_rule(token, rule_stack)
        else:
            phrase = parse_phrase(re.sub(r'\\(.)|"', r"\1", token))
        return _apply_postfix_operators(phrase, tokens)


def _apply_postfix_operators(phrase: Phrase, tokens: deque[str]) -> Phrase:
    """Consume any +, * and tags. All tags other than {keyword} are ignored."""
    while tokens[0] in ("+", "*") or (tokens[0].startswith("{") and tokens[0] != "{"):
        operator = tokens.popleft()
        if operator in ("+", "*"):
            phrase = (make_choice_slot([phrase] if operator == "+" else [phrase, ()], repeat=True),)
            _check_depth(phrase)
        elif operator[1:-1].strip() == "keyword":
            phrase = tuple(slot._replace(keyword=True) for slot in phrase)
    return phrase
