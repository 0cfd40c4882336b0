"""Refuses to order rows by text that spells dates or numbers, unless its form makes it sort as they do."""

import re
from collections import Counter

from ..errors import LmError, shorten
from .keys import Levels
from .matching import is_text

_NAMES = (
    r"(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?|(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|[ap]m)(?![a-z])"
)
# Forms, in which every digit is 9 and every such name @.
_ISO = r"9999-99(-99([ Tt]99:99(:99(\.9+)?)?)?)?"
_ONE_NUMBER = r"(?! *-9|99\.9999$)[^9@]*(9+|99(:99)+)(\.9+)?[^9@]*"
_YEAR_FIRST = r"(?! *-9|.*9[eE][-+]?9)[^9@]*9999[^@]*"


def check_order(name: str, levels: Levels) -> None:
    if not is_text(levels.type):
        return
    import pyarrow.compute as pc

    labels = levels.labels().drop_null()
    if len(labels) < 2 or (levels.type.family == "enum" and _is_chosen_order(levels)):
        return
    forms = pc.replace_substring_regex(labels, r"\d", "9")
    counts = Counter[str]()
    for each in pc.value_counts(forms).to_pylist():
        counts[re.sub(_NAMES, "@", each["values"].rstrip(), flags=re.IGNORECASE)] += each["counts"]
    offsets = pc.extract_regex(labels, r":\d\d(?:\.\d+)?\s*(?P<offset>[-+]\d[\d:]*)").drop_null().field(0)
    if _sorts_as_spelt(counts) and len(offsets.unique()) < 2:
        return
    column = shorten(name, 40)
    raise LmError(
        f"order_by: {column} is text such as '{shorten(labels[0], 40)}', which may not sort as the dates or numbers "
        f"that it spells. Give order_by an expression that converts it, such as strptime({column}, '%d/%m/%Y') with "
        f"its own format, or {column}::DOUBLE."
    )


def _is_chosen_order(levels: Levels) -> bool:
    ordered = levels.labels().take(levels.ranks().argsort()).drop_null().to_pylist()
    return bool(ordered != sorted(ordered))


def _sorts_as_spelt(counts: Counter[str]) -> bool:
    """Most values may spell no date or number. Otherwise those are ISO, or of one form with the largest unit first."""
    shape_of = {form: re.sub(r"[-+]?\.?9([9.,]|e[-+]?9)*", "9", form.strip().lower()) for form in counts}
    shapes = Counter[str]()
    for form, count in counts.items():
        shapes[shape_of[form]] += count
    spelling = [form for form in counts if "9" in form or "@" in form]
    if not spelling or 3 * max(shapes[shape_of[form]] for form in spelling) < counts.total():
        return True
    if all(re.fullmatch(_ISO, form) for form in spelling):
        return len({" ", "T", "t"} & set("".join(spelling))) < 2
    return len(spelling) == 1 and bool(re.fullmatch(f"{_ONE_NUMBER}|{_YEAR_FIRST}", spelling[0]))
