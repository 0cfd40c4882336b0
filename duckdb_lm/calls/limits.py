"""What DuckDB's settings allow a call to use."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    threads: int
    memory: float

    @staticmethod
    def of_settings(threads: int, memory_limit: str) -> "Limits":
        size = re.fullmatch(r"([\d.]+) (?:bytes?|([KMGTP])iB)", memory_limit)
        return Limits(threads, float(size[1]) * 1024 ** " KMGTP".index(size[2] or " ") if size else float("inf"))
