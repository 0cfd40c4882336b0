import pytest

import duckdb_lm


@pytest.fixture
def con():
    with duckdb_lm.connect() as connection:
        yield connection
