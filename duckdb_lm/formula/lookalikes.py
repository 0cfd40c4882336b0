"""Refuses notation that reads well here, but not as what its author means."""

import re
from itertools import pairwise

from ..errors import shorten
from .tokens import Span, Token

INSTRUMENTS = "y ~ w | x ~ z, where z is the instrument for x, or y ~ w | firm + year | x ~ z"
RANDOM_EFFECTS = (
    "Random effects are not supported. To allow for the likeness of rows that share a level of f, leave the term out "
    "and give cluster := 'f', which needs some dozens of levels. With fewer, fit one row for each level: its means, or "
    "for a random slope its own slope, from group_by := 'f'."
)
_STRATA = (
    "Error() strata are not supported, and each needs its own fit. In a balanced y ~ V * N + Error(B/V), test V on the "
    "whole plots' means: lm_anova('y ~ factor(B) + factor(V)', 'SELECT B, V, avg(y) AS y FROM t GROUP BY B, V'). "
    "Test N and V:N within them: lm_anova('y ~ factor(N) + factor(N):factor(V) | B^V', 't')."
)
_CALLS = {
    "i": "i() is not I(). It gives a dummy for each level, and is a term of its own, as in y ~ i(year, ref = 2000) or "
    "y ~ i(year, treated). For arithmetic, write I().",
    "c": "c() lists values only after %in%. Join predictors with +, and for categories write factor(x) or C(x).",
    "Error": _STRATA,
}
_STATA_PREFIXES = {
    "i": "factor({0})",
    "c": "{0}",
    "l": "lag({0}) OVER (PARTITION BY unit ORDER BY time)",
    "f": "lead({0}) OVER (PARTITION BY unit ORDER BY time)",
    "d": "I({0} - lag({0}) OVER (PARTITION BY unit ORDER BY time))",
}
_NUMPY = {  # those that SQL spells otherwise
    "square": "I(({})^2)",
    "absolute": "abs({})",
    "maximum": "pmax({})",
    "minimum": "pmin({})",
    "where": "ifelse({})",
    "arcsin": "asin({})",
    "arccos": "acos({})",
    "arctan": "atan({})",
    "arcsinh": "asinh({})",
}
_BEFORE_OTHER_NAMES = (".", "as", ")", "with", "%in%", "in")  # a method, a table's alias, or a list of values


def check_calls(span: Span, has_terms: bool = False) -> None:
    """The calls that differ from ours or DuckDB's only in letter case, which keys and names ignore."""
    texts = ["", *(token.text for token in span.tokens)]
    _check_patsy(span)
    for at, (token, following) in enumerate(pairwise(span.tokens)):
        if token.kind in ("name", "symbol") and token.text.endswith(".") and following.text == "[":
            raise span.error(".[ ] is fixest's, and inserts R's variables. Write the names out, as in x1 + x2.", at)
    for at, (before, name, after) in enumerate(zip(texts, texts[1:], texts[2:], strict=False)):
        # After an equals sign, c() is the value of an argument, which its own call judges.
        is_value = name == "c" and before in ("=", ":=", ",")
        if name == "i" and has_terms:
            continue
        if name in _CALLS and after == "(" and before.lower() not in _BEFORE_OTHER_NAMES and not is_value:
            raise span.error(_CALLS[name], at)


def _check_patsy(span: Span) -> None:
    """statsmodels' `np.log(x)` and `C(x, Treatment('a'))`."""
    for at, token in enumerate(span.tokens[:-1]):
        if span.tokens[at + 1].text != "(":
            continue
        inside = span[at + 2 : at + span.tokens[at + 1].length]
        module, _, function = "".join(each.text for each in span.tokens[max(at - 2, 0) : at + 1]).rpartition(".")
        if re.search(r"(?<![\w.])(np|numpy)$", module):
            spelling = _NUMPY.get(function, function + "({})").format(shorten(inside.text, 60))
            raise span.error(f"A formula calls SQL's functions, not NumPy's. Write {spelling}.", at)
        if token.text == "C" and len(arguments := inside.split(",")) == 2 and arguments[1].tokens:
            _check_patsy_coding(*arguments)


def _check_patsy_coding(variable: Span, coding: Span) -> None:
    name = shorten(variable.text, 40)
    kind = coding.tokens[0].text
    if kind == "Treatment":
        level = coding[2:-1].split("=")[-1].text
        spelling = f"relevel(factor({name}), ref = {shorten(level, 40)})" if level else f"factor({name})"
        raise coding.error(f"Treatment() is patsy's. Write {spelling}.")
    if kind in ("Sum", "Helmert", "Poly") and len(coding.tokens) <= 3:
        raise coding.error(f"{kind} is patsy's. Write factor({name}), and give contrasts := '{kind.lower()}'.")


def check_other_tools(whole: Span) -> None:
    """Stata's `(x = z)` and `absorb(f)`, felm's `(x ~ z)`, linearmodels' `[x ~ z]` and ivreg's `| . - x + z`."""
    texts = ["", *(token.text.lower() for token in whole.tokens), ""]  # texts[at] is before token `at`
    advice = f"For instruments, write {INSTRUMENTS}."
    for at in whole.find("."):
        if texts[at] == "|":
            raise whole.error(advice, at)
    for at in (*whole.find("("), *whole.find("[")):
        end = at + whole.tokens[at].length
        inside = whole[at + 1 : end - 1]
        if texts[at] in ("absorb", "fe") and texts[at - 1] in ("+", ","):
            raise whole.error("Absorbed factors follow a |, as in y ~ x | firm + year.", at - 1)
        is_term = texts[at] in ("+", "~", "|") and at > whole.find("~")[0]
        is_sql = texts[end + 1] == "::" or "case" in texts[at + 1 : end]
        if is_term and not is_sql and (inside.find("~") or inside.find("=")):
            raise whole.error(f"{advice} A condition goes inside I().", at)


def check_ivreg(absorbed: Span, factors: list[str], regressors: list[str]) -> None:
    """In ivreg's `y ~ x + w | z + w`, the regressors that need no instrument come again after the |."""
    if set(factors) & set(regressors):
        raise absorbed.error(
            f"What follows | is absorbed, and this repeats a regressor. For instruments, write {INSTRUMENTS}. "
            "Otherwise leave it out on one side."
        )


def stata_spelling(name: str) -> str | None:
    """Ours for a name such as `i.year`, whose nearest column would give another model."""
    prefix, _, column = name.partition(".")
    spelling = _STATA_PREFIXES.get(prefix.lower())
    return spelling.format(shorten(column, 40)) if spelling and column else None


def check_power(base: Span, exponent: int) -> None:
    """For a base of one term, which crossing leaves as it is."""
    inside = base[1:-1] if base.tokens[0].text == "(" else base
    is_sum = sum(any(map(_is_variable, each.tokens)) for each in inside.split("+")) > 1
    if exponent > 1 and not is_sum and inside.text != ".":
        power = f"{shorten(base.text.replace(':', ' * ') if inside.find(':') else base.text, 60)}^{exponent}"
        raise base.error(f"Here ^ crosses terms, and one term crossed with itself is unchanged. Write I({power}).")


def _is_variable(token: Token) -> bool:
    return token.is_name or token.text == "."


def check_slopes(span: Span) -> None:
    """fixest's `f[x]` and `f[[x]]`, which SQL reads as the character of f at position x."""
    for term in span.split("+"):
        opening = next(iter(term.find("[")), 0)
        if not opening:
            continue
        inside = term[opening + 1 : opening + term.tokens[opening].length - 1]
        has_intercepts = not inside.text.startswith("[")
        slopes = (inside if has_intercepts else inside[1:-1]).split(",")
        if not all(slope.tokens and slope.tokens[0].is_name for slope in slopes):
            continue
        factor = shorten(term[:opening].text, 40)
        terms = " + ".join(f"factor({factor}):{shorten(slope.text, 40)}" for slope in slopes)
        where = f"end the formula with {terms} | {factor}" if has_intercepts else f"add {terms} to the predictors"
        raise term.error(
            f"Slopes cannot be given in brackets. For a slope in each level, {where}. "
            "For an element of a list or a text, use array_extract().",
            opening,
        )
