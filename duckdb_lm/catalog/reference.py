"""The manual's reference page: `python -m duckdb_lm.catalog.reference > docs/reference.md`."""

from .arguments import ARGUMENTS, Argument
from .functions import FUNCTIONS, Function
from .kinds import ERROR_USES, KINDS, Kind

_PAGE = """# Reference

This page is written from the package's catalog. [Functions](functions.md) has the rules that they follow.

Each result begins with the `group_by` columns. Arguments can be given in this order or by name, as in `level := 0.9`.

| function | gives | a row for each | columns |
| --- | --- | --- | --- |
{functions}

`lm_last_feed()` has the columns `function, feed, reason` for each call in the last query that fitted a model: see
[performance](performance.md#the-two-feeds).

| argument | value | default |
| --- | --- | --- |
{arguments}

## What does not combine

Every function takes every kind of model, in groups, from SQL and Python, except these. Each refusal says what to do
instead. Where a table has a leverage, or a prediction's error, that its model lacks, that is NULL.

| this | lacks | so these refuse it |
| --- | --- | --- |
{kinds}
"""


def _function_row(function: Function) -> str:
    call = f"**`{function.name}`**`({', '.join(function.arguments)})`"
    columns = ", ".join(filter(None, [function.leading, f"`{', '.join(function.columns)}`"]))
    return f"| {call} | {function.description} | {function.row} | {columns} |"


def _argument_row(argument: Argument) -> str:
    choices = f" One of {', '.join(f'`{each}`' for each in argument.choices)}." if argument.choices else ""
    default = f"`{argument.default!r}`" if argument.default else ""
    return f"| `{argument.name}` | {argument.meaning}{choices} | {default} |"


def _kind_rows(kind: Kind) -> list[str]:
    uses = [(use, use.label) for use in ERROR_USES]
    uses += [(use, use.label.format(f"`{name}`")) for name, each in FUNCTIONS.items() for use in each.uses]
    refused = {
        need: [label for use, label in uses if need in use.needs and not use.unless & kind.traits]
        for need in kind.lacks
    }
    return [f"| {kind.name} | {need.value} | {', '.join(labels)} |" for need, labels in refused.items()]


def reference() -> str:
    return _PAGE.format(
        functions="\n".join(map(_function_row, FUNCTIONS.values())),
        arguments="\n".join(map(_argument_row, ARGUMENTS.values())),
        kinds="\n".join(row for kind in KINDS for row in _kind_rows(kind)),
    )


if __name__ == "__main__":
    print(reference(), end="")
