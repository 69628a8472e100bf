"""Escaping users' text, such as names and credits, for Markdown, LaTeX and CSV."""

import re
import unicodedata

# Brackets are syntax only before a link target, so an interval such as [1, 2] needs no escape.
_MARKDOWN_INLINE = re.compile(r"[\\`*_|<>&$~#]|(?<=\])[(\[:]")
_MARKDOWN_BLOCK_MARKER = re.compile(r"^(\d+(?=[.)])|(?=[-+\[]))")
_NEGATIVE_NUMBER_OR_SNR = re.compile(r"-\d+(\.\d+)?(dB)?")

# Only commands that pdflatex has without packages, in its default font encoding.
_LATEX_COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "\N{EN DASH}": "textendash",
    "\N{EM DASH}": "textemdash",
    "\N{LEFT SINGLE QUOTATION MARK}": "textquoteleft",
    "\N{RIGHT SINGLE QUOTATION MARK}": "textquoteright",
    "“": "textquotedblleft",
    "”": "textquotedblright",
    "©": "copyright",
    "\N{LATIN SMALL LETTER DOTLESS I}": "i",
    **dict(zip("ßæÆœŒøØłŁ", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L"], strict=True)),
}
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # the others look like Latin letters
_LATEX_MATH_COMMANDS = {"±": "pm", "\N{MULTIPLICATION SIGN}": "times"} | {
    letter: (name.capitalize() if letter.isupper() else name)
    for letter in _GREEK_LETTERS
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_LATEX_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"\\{name}{{}}" for character, name in _LATEX_COMMANDS.items()},
    **{letter: f"\\ensuremath{{\\{name}}}" for letter, name in _LATEX_MATH_COMMANDS.items()},
}
_COMBINING_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327"
_LATEX_ACCENTS = dict(zip(_COMBINING_MARKS, "`'^~=u.\"rHvdc", strict=True))


def escape_markdown(text: str) -> str:
    """Escape text for a heading or a table cell. Runs of whitespace become one space."""
    return _MARKDOWN_INLINE.sub(r"\\\g<0>", " ".join(text.split()))


def escape_markdown_block(text: str) -> str:
    """Escape a paragraph or a list item, where a leading `-` or `1.` would start a list."""
    return _MARKDOWN_BLOCK_MARKER.sub(r"\1\\", escape_markdown(text))


def escape_latex(text: str) -> str:
    """Return ASCII that pdflatex compiles without packages.

    A character that its default fonts lack is written as its code point, such as [U+65E5].
    """
    return "".join(map(_escape_latex_character, unicodedata.normalize("NFC", text)))


def _escape_latex_character(character: str) -> str:
    if character.isspace():
        return " "
    base, *marks = list(unicodedata.normalize("NFD", character))
    has_glyph = base in _LATEX_SYMBOLS or (base.isascii() and base.isprintable())
    if not has_glyph or any(mark not in _LATEX_ACCENTS for mark in marks):
        return f"[U+{ord(character):04X}]"
    latex = _LATEX_SYMBOLS.get(base, base)
    for mark in marks:
        latex = f"\\{_LATEX_ACCENTS[mark]}{{{latex}}}"
    return latex


def escape_csv_field(field: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(field, str) or _NEGATIVE_NUMBER_OR_SNR.fullmatch(field):
        return field
    return f"'{field}" if field.lstrip().startswith(("=", "+", "-", "@")) else field
