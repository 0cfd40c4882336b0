"""Each sale with the log of the units that its region's model predicts."""

import duckdb_lm


def model(dbt, session):
    sales = dbt.ref("sales")
    return duckdb_lm.lm("log(units) ~ log(price)", sales, group_by="region").predict(sales)
