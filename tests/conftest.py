import pytest

import duckdb_lm


@pytest.fixture
def con():
    with duckdb_lm.connect() as connection:
        yield connection


@pytest.fixture(params=["direct", "in_query"])
def feed(request, monkeypatch):
    monkeypatch.setenv("DUCKDB_LM_FEED", request.param)
    return request.param
