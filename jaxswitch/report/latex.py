"""Any text as LaTeX that compiles without a package, under pdflatex too."""

import re
import unicodedata

_COMMANDS = ["backslash", "asciicircum", "asciitilde", "less", "greater", "bar", "asciigrave"]
_SIGNS = (
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: "{" + sign + "}" for sign in "[]*"}  # after a line break these would be its options
    | {sign: rf"\text{name}{{}}" for sign, name in zip("\\^~<>|`", _COMMANDS)}
    | {'"': r"\texttt{\char34}"}  # only the typewriter font has it in LaTeX's default encoding
    | {sign: f"${command}$" for sign, command in zip("−≤≥≈∆", ["-", r"\leq", r"\geq", r"\approx", r"\Delta"])}
)
_KNOWN = "£€¥°±×§©®‰–—‘’“”…ßæÆœŒøØłŁµ"  # to LaTeX itself
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo"))  # these have no command
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc"))


def _sign(sign: str) -> str:
    if sign in _SIGNS or sign in _LIKE_LATIN or (sign.isascii() and sign.isprintable()) or sign in _KNOWN:
        return _SIGNS.get(sign) or _LIKE_LATIN.get(sign, sign)
    if greek := _GREEK.fullmatch(unicodedata.name(sign, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        if "Α" <= sign <= "ω":
            return f"$\\{name if greek[1] == 'SMALL' else name.title()}$"
    letter, *marks = unicodedata.normalize("NFD", sign)
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    if position := re.match(r"<(sub|super)>", unicodedata.decomposition(sign)):
        return f"\\text{position[1]}script{{{escaped(unicodedata.normalize('NFKC', sign))}}}"
    # XeLaTeX and LuaLaTeX take any letter, and pdflatex gets its number.
    number = f"U+{ord(sign):04X}"
    return rf"\ifdefined\Umathchar {sign}\else {number}\fi{{}}" if sign.isprintable() else number


def escaped(text: str) -> str:
    return "".join(map(_sign, unicodedata.normalize("NFC", " ".join(text.split()))))
