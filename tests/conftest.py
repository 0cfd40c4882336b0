import os

import pytest

os.environ.pop("DUCKDB_LM_FEED", None)  # with it, the import would leave no test the native feed

import duckdb_lm


@pytest.fixture(params=["native", "python"])
def feed(request, monkeypatch):
    """Databases opened from now on get this feed."""
    monkeypatch.setenv("DUCKDB_LM_FEED", request.param)
    return request.param


@pytest.fixture
def con(request):
    if "feed" in request.fixturenames:
        request.getfixturevalue("feed")
    with duckdb_lm.connect() as connection:
        yield connection
