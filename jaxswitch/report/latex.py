"""Escape any text as LaTeX that compiles without extra packages, under pdflatex too."""

import re
import unicodedata

_TEXT_COMMANDS = ["backslash", "asciicircum", "asciitilde", "less", "greater", "bar", "asciigrave"]
_ESCAPES = (
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: "{" + char + "}" for char in "[]*"}  # after a line break, LaTeX would read these as its options
    | {char: rf"\text{name}{{}}" for char, name in zip("\\^~<>|`", _TEXT_COMMANDS)}
    | {'"': r"\texttt{\char34}"}  # only the typewriter font has it in LaTeX's default encoding
    | {char: f"${command}$" for char, command in zip("−≤≥≈∆", ["-", r"\leq", r"\geq", r"\approx", r"\Delta"])}
)
_NATIVE = "£€¥°±×§©®‰–—‘’“”…ßæÆœŒøØłŁµ"  # LaTeX accepts these as they are
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")
_LATIN_LOOKALIKES = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo"))  # Greek letters that have no command
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc"))


def _escape_character(char: str) -> str:
    if char in _ESCAPES:
        return _ESCAPES[char]
    if char in _LATIN_LOOKALIKES:
        return _LATIN_LOOKALIKES[char]
    if (char.isascii() and char.isprintable()) or char in _NATIVE:
        return char
    if greek := _GREEK.fullmatch(unicodedata.name(char, "")):
        name = greek[2].lower().replace("lamda", "lambda")  # Unicode spells it without the b
        if "Α" <= char <= "ω":
            return f"$\\{name if greek[1] == 'SMALL' else name.title()}$"
    letter, *marks = unicodedata.normalize("NFD", char)
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    if position := re.match(r"<(sub|super)>", unicodedata.decomposition(char)):
        return f"\\text{position[1]}script{{{escaped(unicodedata.normalize('NFKC', char))}}}"
    # XeLaTeX and LuaLaTeX accept any character. Under pdflatex its code point is printed instead.
    code_point = f"U+{ord(char):04X}"
    return rf"\ifdefined\Umathchar {char}\else {code_point}\fi{{}}" if char.isprintable() else code_point


def escaped(text: str) -> str:
    """Return the text as LaTeX source, with each run of white space reduced to one space."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))
