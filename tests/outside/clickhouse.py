"""Runs statements in ClickHouse's engine, and then prints a query's answer again and again.

usage: clickhouse.py SETUP_FILE QUERY
"""

import sys
import time
from pathlib import Path

from chdb.session import Session  # type: ignore[import-not-found]


def main(setup: str, query: str) -> None:
    session = Session("data")
    for statement in Path(setup).read_text().split(";\n"):
        if statement.strip():
            session.query(statement)
    while True:
        print(f"begin\n{session.query(query, 'TabSeparated')}end", flush=True)
        time.sleep(0.5)


if __name__ == "__main__":
    main(*sys.argv[1:])
