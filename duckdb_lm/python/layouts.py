"""Writes a table as text, Markdown, HTML or LaTeX. Its first section is the heading, and every cell is plain text."""

import re
from collections.abc import Callable
from html import escape
from typing import NamedTuple


class Cell(NamedTuple):
    text: str
    stars: str = ""


Row = list[Cell]
Sections = list[list[Row]]

_MARKDOWN = r"[\\`*\[\]|~$^]|(?<![^\W_])_|_(?![^\W_])"  # inside a word, as in std_error, _ is no emphasis
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "²": "$^2$",
    "[": "{[}",  # after \\, a bracket or a star would be read as its argument
    "]": "{]}",
    "*": "{*}",
}


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", text)


def _text(sections: Sections, note: str) -> str:
    def cells(row: Row) -> list[str]:
        # Stars and closing brackets hang past the last digit.
        ends = (cell.stars.ljust(2 if cell.text.endswith(")") else 3) for cell in row[1:])
        return [_one_line(row[0].text), *(_one_line(cell.text) + end for cell, end in zip(row[1:], ends, strict=True))]

    blocks = [[cells(row) for row in section] for section in sections]
    widths = [max(map(len, column)) for column in zip(*(row for block in blocks for row in block), strict=True)]
    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    lines = [rule]
    for block in blocks:
        for label, *values in block:
            lines.append("  ".join([label.ljust(widths[0]), *map(str.rjust, values, widths[1:])]).rstrip())
        lines.append(rule)
    return "\n".join([*lines, note])


def markdown_text(text: str) -> str:
    """On one line, and with no markup. Not every renderer lets a backslash stop HTML."""
    escaped = re.sub(_MARKDOWN, r"\\\g<0>", _one_line(text))
    return re.sub("<(?! )", "&lt;", escaped.replace("&", "&amp;"))


def _markdown(sections: Sections, note: str) -> str:
    rows = [row for section in sections for row in section]
    first, *others = ("| " + " | ".join(markdown_text(cell.text + cell.stars) for cell in row) + " |" for row in rows)
    return "\n".join([first, "| :-- |" + " --: |" * (len(rows[0]) - 1), *others, "", markdown_text(note)])


def _html(sections: Sections, note: str) -> str:
    def line(row: Row, tag: str) -> str:
        label, *values = (escape(cell.text) + (f"<sup>{cell.stars}</sup>" if cell.stars else "") for cell in row)
        cells = "".join(f'<{tag} style="text-align:right">{value}</{tag}>' for value in values)
        return f'<tr><th style="text-align:left">{label}</th>{cells}</tr>'

    heading, *bodies = sections
    lines = ["<table>", "<thead>", *(line(row, "th") for row in heading), "</thead>"]
    for body in bodies:
        lines += ["<tbody>", *(line(row, "td") for row in body), "</tbody>"]
    footer = f'<tfoot><tr><td colspan="{len(heading[0])}">{escape(note)}</td></tr></tfoot>'
    return "\n".join([*lines, footer, "</table>"])


def _latex(sections: Sections, note: str) -> str:
    def escaped(cell: Cell) -> str:
        text = "".join(_LATEX.get(character, character) for character in _one_line(cell.text))
        text = re.sub(r"([-'])(?=\1)", r"\1{}", text)  # a pair would become a dash or a quotation mark
        text = re.sub(r"^-(?=\d)", "$-$", text)
        return f"{text}$^{{{cell.stars}}}$" if cell.stars else text

    width = len(sections[0][0])
    lines = [rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}", r"\hline"]
    for section in sections:
        lines += [*(" & ".join(map(escaped, row)) + r" \\" for row in section), r"\hline"]
    footer = rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escaped(Cell(note))}}} \\"
    return "\n".join([*lines, footer, r"\end{tabular}"])


LAYOUTS: dict[str, Callable[[Sections, str], str]] = {
    "text": _text,
    "markdown": _markdown,
    "html": _html,
    "latex": _latex,
}
