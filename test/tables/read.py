"""Answers queries with both readers: pyiceberg through the catalog, and DuckDB by path.

Each line of input is a query as JSON. Each line of output has both readers' rows, without their nulls.
With `-c SQL` last, it stands in for DuckDB's own command.
"""

import csv
import datetime
import decimal
import importlib.resources
import json
import os
import sys
import urllib.parse

import duckdb
from pyiceberg.catalog import load_catalog


def plain(value: object) -> object:
    match value:
        case dict():
            return {key: plain(item) for key, item in value.items() if item is not None}
        case list():
            return [plain(item) for item in value]
        case bytes():
            return "bytes:" + value.decode("latin-1")
        case datetime.date() | decimal.Decimal():
            return f"{type(value).__name__}:{value}"
    return value


def in_order(rows: list[dict]) -> object:
    return plain(sorted(rows, key=lambda row: (row["_kafka"]["partition"], row["_kafka"]["offset"])))


def open_duckdb(endpoint: str | None) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for name in "httpfs", "avro", "iceberg":
        db.load_extension(str(next(importlib.resources.files("duckdb_extension_" + name).glob("**/*.duckdb_extension"))))
    db.execute("SET TimeZone = 'UTC'")
    if endpoint:
        key, secret, host = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"], urllib.parse.urlparse(endpoint).netloc
        db.execute(f"CREATE SECRET (TYPE s3, KEY_ID '{key}', SECRET '{secret}', ENDPOINT '{host}', USE_SSL false, URL_STYLE 'path')")
    return db


def main() -> None:
    if sys.argv[-2] == "-c":
        csv.writer(sys.stdout, lineterminator="\n").writerows(open_duckdb(None).execute(sys.argv[-1]).fetchall())
        return
    catalog = load_catalog(type="rest", uri=sys.argv[1])
    db = open_duckdb(catalog.properties.get("s3.endpoint"))
    for query in map(json.loads, sys.stdin):
        table = catalog.load_table(("millrace", query["Table"]))
        scan = table.scan(row_filter=query["Where"] or "true")
        by_path = db.execute(f"SELECT * FROM iceberg_scan('{table.location()}') WHERE {query['Where'] or 'true'}").to_arrow_table()
        print(json.dumps({
            "pyiceberg": in_order(scan.to_arrow().to_pylist(maps_as_pydicts="strict")),
            "duckdb": in_order(by_path.to_pylist(maps_as_pydicts="strict")),
            "files": len(list(scan.plan_files())),
        }))


if __name__ == "__main__":
    main()
