"""Seeded fuzzing: whatever the stored bytes or the formula, there is a result or an LmError.

Blobs are taken apart and sealed here as docs/stored-format.md says. FUZZ_SCALE=20 makes a longer run.
"""

import base64
import contextlib
import json
import os
import random
import struct
import tracemalloc
import zlib
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import duckdb_lm
from duckdb_lm import LmError
from duckdb_lm.formula.parser import parse, split_sides
from duckdb_lm.state.learnt.table import TRANSFORMS

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
FIXTURES = {
    name: case
    for version in (1, 3)
    for name, case in json.loads(
        (Path(__file__).parents[1] / "fixtures" / f"format_{version}.json").read_text()
    ).items()
}
BLOBS = {name: base64.b64decode(case["fit"]) for name, case in FIXTURES.items()}
DOUBLES = [0.0, -1.0, 0.5, 1.0, 2.0, 7.0, 1e9, 2.0**53, 1e19, 1e308, 5e-324, float("inf"), float("nan")]
SIZES = [0, 1, 7, 8, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1]
VALUES = [None, True, False, -1, 0, 1, 2, 3, 30, 52, 10**30, 0.5, float("nan"), "", "\ud800", "\0", [], [0], [[1]], {}]
VALUES += ["factor", "number", "unused", "poly", "raw", "scale", "text", "boolean", "date", "real", "sum", "none"]


def sealed(body):
    body += bytes(-len(body) % 8)
    total = len(body)
    for (word,) in struct.iter_unpack("<Q", body):
        total = (total ^ word) * 0x9E3779B97F4A7C15 % 2**64
        total ^= total >> 32
    return body + struct.pack("<Q", total)


def sections_of(blob):
    [count] = struct.unpack_from("<I", blob, 8)
    place, sections = 12 + 4 * count, []
    for size in struct.unpack_from(f"<{count}I", blob, 12):
        sections.append(blob[place : place + size])
        place += size
    return sections


def packed(sections, version=1):
    head = struct.pack(f"<4s{2 + len(sections)}I", b"DKLM", version, len(sections), *map(len, sections))
    return sealed(head + b"".join(sections))


def replaced(name, number, section):
    sections = sections_of(BLOBS[name])
    sections[number] = section
    return packed(sections)


def put(data, place, new):
    return data[:place] + new + data[place + len(new) :]


def load(con, *blobs):
    return duckdb_lm.load(pa.table({"id": [1] * len(blobs), "fit": pa.array(blobs, pa.binary())}), con=con)


def false_size(blob, rng):
    place = 4 * rng.randrange(1, 3 + len(sections_of(blob)))
    return sealed(put(blob[:-8], place, struct.pack("<I", rng.choice(SIZES))))


def changed_section(blob, rng):
    sections = sections_of(blob)
    number = rng.choice([i for i, section in enumerate(sections) if i and section])
    data = sections[number]
    word = rng.randrange(0, min(len(data), rng.choice([40, 200, len(data)])), 8)
    sections[number] = rng.choice(
        [
            *[put(data, word, struct.pack("<d", rng.choice(DOUBLES)))] * 5,
            put(data, word, struct.pack("<I", rng.choice(SIZES))),
            put(data, rng.randrange(len(data)), rng.randbytes(1)),
            rng.choice([data[:word], data * 2, b"", rng.choice(sections)]),
        ]
    )
    return packed(sections)


def changed_header(blob, rng):
    def places(items):
        for i, item in enumerate(items):
            yield items, i
            yield from places(item) if isinstance(item, list) else ()

    header, *rest = sections_of(blob)
    fields = json.loads(zlib.decompress(header, -15))
    items, i = rng.choice(
        [each for own in (fields.values() if isinstance(fields, dict) else [fields]) for each in places(own)]
    )
    alike = [value for value in VALUES if type(value) is type(items[i])] or VALUES
    items[i : i + 1] = rng.choice([[], [items[i]] * 2, [rng.choice(VALUES)], *[[rng.choice(alike)]] * 4])
    return packed([zlib.compress(json.dumps(fields).encode(), wbits=-15), *rest])


def use(con, blob, original, name, rng):
    """One thing that can be done with a model, alone or merged."""
    formula = FIXTURES[name]["formula"]
    row = """SELECT 1 id, 'q' f, 2 a, 1.5 x, 2.5 z, 'q' b, 'q' c, 'q' d, 'q' e, 1 k, true flag, 'mid' size, 0.5 half,
        5::HUGEINT huge, DATE '2025-01-02' AS day, TIMESTAMP '1970-01-01' t"""
    if rng.random() < 0.2:
        return duckdb_lm.load(pa.table({"fit": [blob]}), formula, con=con).predict(row).fetchall()
    fit = load(con, blob, *rng.choice([[], [], [blob], [original]]))
    fit.summary().fetchall()
    return rng.choice([fit.coefficients, fit.coefficients, fit.anova, fit.vcov, fit.vif, fit.models])().fetchall()


def test_the_format_is_as_documented():
    for blob in BLOBS.values():
        assert packed(sections_of(blob), blob[4]) == blob


def test_accidental_damage_is_always_found(con):
    rng = random.Random(1)
    for _ in range(40 * SCALE):
        blob = rng.choice(list(BLOBS.values()))
        place = rng.randrange(len(blob))
        for damaged in (blob[:place], put(blob, place, bytes([blob[place] ^ 1 << rng.randrange(8)]))):
            with pytest.raises(LmError, match="stored model"):
                load(con, blob, damaged)


@pytest.mark.parametrize(("mutate", "count"), [(false_size, 40), (changed_section, 150), (changed_header, 150)])
def test_forged_models(con, mutate, count):
    failures, refused = [], 0
    for seed in range(count * SCALE):
        rng = random.Random(seed)
        name = rng.choice(list(BLOBS))
        blob = mutate(BLOBS[name], rng)
        try:
            use(con, blob, BLOBS[name], name, rng)
        except LmError:
            refused += 1
        except Exception as error:
            failures.append((seed, name, repr(error)))
    assert not failures
    assert refused and (mutate is false_size or refused < count * SCALE)


@pytest.mark.parametrize(
    ("blob", "message"),
    [
        (put(BLOBS["numbers"], 4, b"\4"), "format version 4.*Upgrade"),
        (sealed(put(BLOBS["numbers"][:-8], 8, b"\xff" * 4)), "cut short"),
        (sealed(put(BLOBS["numbers"][:-8], 12, b"\xff" * 4)), "longer than the whole"),
        (sealed(put(BLOBS["numbers"][:-8], 24, b"\xff" * 4)), "do not add up"),
        (replaced("numbers", 0, zlib.compress(b" " * 50_000_000, 1, wbits=-15)), "specification"),
        (replaced("numbers", 0, zlib.compress(b"[" * 100_000, wbits=-15)), "specification"),
        (replaced("numbers", 1, struct.pack("<4d", 900, 0, 0, 99)), "counts are impossible"),
        (replaced("weights", 1, struct.pack("<4d", 0.5, 0, 0, 0)), "counts are impossible"),
        (replaced("enum slopes", 4, struct.pack("<3I", 0, 1, 3)), "has no cell"),
        (replaced("enum slopes", 4, struct.pack("<3I", 0, 1, 1)), "do not match its cells"),
        (replaced("weights", 8, b"pqrs\xff"), "not valid text"),
        (replaced("dense", 6, struct.pack("<4d", 1e9, 1e9, 1e9, 1e9)), "dense triangle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lies_are_refused_without_a_large_allocation(con, blob, message):
    load(con, BLOBS["enum slopes"])  # imports and compiles
    tracemalloc.start()
    try:
        with pytest.raises(LmError, match=message):
            load(con, blob)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_damage_is_a_plain_error_in_sql(con):
    con.execute("CREATE TABLE kept AS SELECT ? AS fit", [BLOBS["numbers"][:-8]])
    with pytest.raises(duckdb.Error, match="A stored model is damaged") as caught:
        con.sql("FROM lm(models := kept)").fetchall()
    assert "Traceback" not in str(caught.value) and ".py" not in str(caught.value)
    assert con.sql("SELECT count(*) FROM kept").fetchall() == [(1,)]


FORMULAS = [
    "y ~ ( x + z + a ) ^ 2 - x : z + 0",
    "log ( y , 2 ) ~ poly ( x , 2 , raw = TRUE ) + scale ( z , center = 1 ) | a",
    "y ~ relevel ( factor ( a ) , ref = 'p' ) / x + offset ( z ) + C ( a , sum )",
    'y ~ . + I ( - x ^ 2 ) + z %in% a + "x" :: DOUBLE + lag ( x ) OVER ( ORDER BY z )',
    "y ~ ifelse ( x > 0 , pmin ( x , z ) , 1 ) * ordered ( a ) + poly ( z , 2 )",
]
PIECES = [*" ".join(FORMULAS).split(), *"'\"`[]{}\\;%$#@!\0\né²٣", "--", "/*", "1e999", "9" * 5000, "NULL", "1.5", ""]


def mutated_formula(rng):
    words = rng.choice(FORMULAS).split()
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(words))
        words[place : place + rng.randint(0, 2)] = rng.choices(PIECES, k=rng.randint(0, 2))
    return rng.choice([" ", " ", ""]).join(words)


def test_formula_parser():
    failures, parsed = [], 0
    for seed in range(3000 * SCALE):
        formula = mutated_formula(random.Random(seed))
        try:
            with contextlib.suppress(LmError):
                parse(split_sides(formula), TRANSFORMS, ["x", "z", "a"])
                parsed += 1
        except Exception as error:
            failures.append((formula[:200], repr(error)[:200]))
    assert not failures
    assert parsed > 100


def test_formulas_against_data(con):
    """Expressions are DuckDB's, so it may refuse them too."""
    con.execute("CREATE TABLE t AS SELECT 2 + sin(i) y, cos(i) x, i z, ['p', 'q'][1 + i % 2] a FROM range(20) r(i)")
    failures, fitted = [], 0
    for seed in range(400 * SCALE):
        formula = mutated_formula(random.Random(-seed))
        try:
            duckdb_lm.lm(formula, "t", con=con).coefficients().fetchall()
            fitted += 1
        except Exception as error:
            if not isinstance(error, LmError | duckdb.Error) or isinstance(error, duckdb.InternalException):
                failures.append((formula[:200], repr(error)[:200]))
    assert not failures
    assert fitted > 5
