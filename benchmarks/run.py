"""Times duckdb_lm beside its peers, checks that the answers agree, and prints a Markdown table."""

import argparse
import sys

import fixest
import functions
import generalised
import peers
import resources

import duckdb_lm

WORKLOADS = {
    workload.__name__: workload
    for module in (peers, fixest, generalised, resources, functions)
    for workload in module.WORKLOADS
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of: {', '.join(WORKLOADS)} (default: all)")
    names = parser.parse_args().names or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    print("| workload | duckdb_lm | beside | ratio | target |\n| --- | --- | --- | --- | --- |")
    missed = 0
    for name in names:
        with duckdb_lm.connect() as con:
            con.execute("SET enable_progress_bar = false")
            for row in WORKLOADS[name](con):
                missed += row.is_met is False
                print(f"| {' | '.join(row.cells)}{' (missed)' * (row.is_met is False)} |", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
