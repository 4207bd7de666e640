"""`tables.py read|write|damage DIRECTORY`: prints, as JSON, the rows of the Parquet files that it reads or writes there."""

import datetime
import decimal
import json
import random
import sys
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

NANOS = 1_700_000_000_123_456_789
# Each column's type and value, and what object-source must make of it.
COLUMNS = {
    'a"b.c\n': (pa.string(), "ü\n", "ü\n"),
    "flag": (pa.bool_(), True, True),
    "small": (pa.int8(), -3, -3),
    "unsigned": (pa.uint64(), 2**64 - 1, 2**64 - 1),
    "single": (pa.float32(), 0.1, 0.1),
    "nan": (pa.float64(), float("nan"), "NaN"),
    "price": (pa.decimal128(30, 4), decimal.Decimal("-12345678901234567890.0500"), "-12345678901234567890.0500"),
    "whole": (pa.decimal128(38, 0), decimal.Decimal(-120), "-120"),
    "raw": (pa.binary(), b"\xff", {"base64": "/w=="}),
    "id": (pa.uuid(), uuid.UUID(int=7).bytes, str(uuid.UUID(int=7))),
    "day": (pa.date32(), datetime.date(1969, 12, 31), "1969-12-31"),
    "clock": (pa.time64("ns"), 3_600_000_000_001, "01:00:00.000000001"),
    "instant": (pa.timestamp("ns", "UTC"), NANOS, "2023-11-14T22:13:20.123456789Z"),
    "local": (pa.timestamp("us"), -1, "1969-12-31T23:59:59.999999"),
    "nothing": (pa.null(), None, None),
    "category": (pa.dictionary(pa.int32(), pa.string()), "red", "red"),
    "lists": (pa.list_(pa.list_(pa.int32())), [[1, None], [], None], [[1, None], [], None]),
    "map": (pa.map_(pa.int32(), pa.string()), [(1, "one")], {"1": "one"}),
    "nested": (
        pa.list_(pa.struct([("at", pa.timestamp("ns", "UTC"))])),
        [{"at": 1}],
        [{"at": "1970-01-01T00:00:00.000000001Z"}],
    ),
}


def write(directory: Path) -> list[dict]:
    rows: list[dict] = []

    def save(table: pa.Table, expected: list[dict], **options: object) -> None:
        pq.write_table(table, directory / f"{len(rows):06}-{len(expected)}.parquet", **options)
        rows.extend(expected)

    table = pa.table({name: pa.array([value, None], kind) for name, (kind, value, _) in COLUMNS.items()})
    expected = [{name: shown for name, (_, _, shown) in COLUMNS.items()}, dict.fromkeys(COLUMNS)]
    save(table.slice(0, 0), [])
    for codec in ["none", "snappy", "gzip", "lz4", "zstd"]:
        save(table, expected, compression=codec, row_group_size=1)
    save(table, expected, data_page_version="2.0", use_dictionary=False, use_compliant_nested_type=False)
    spark = [{"instant": row["instant"]} for row in expected]
    save(table.select(["instant"]), spark, use_deprecated_int96_timestamps=True)
    many = [{"n": n, "noise": random.Random(n).randbytes(100).hex()} for n in range(20_000)]
    save(pa.Table.from_pylist(many), many, row_group_size=7_000)
    return rows


def damage(directory: Path) -> list[dict]:
    """Writes a file that only its page's checksum shows to be damaged."""
    file = directory / "damaged.parquet"
    pq.write_table(
        pa.table({"s": ["AAAA"]}), file, compression="none", write_statistics=False, write_page_checksum=True
    )
    file.write_bytes(file.read_bytes().replace(b"AAAA", b"AAAX", 1))
    return []


def read(directory: Path) -> list[dict]:
    table = pq.read_table(directory)
    assert table.schema.field("time").type == pa.timestamp("ms", "UTC")
    table = table.set_column(table.schema.get_field_index("time"), "time", table["time"].cast(pa.int64()))
    return [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()]


if __name__ == "__main__":
    verb = {"read": read, "write": write, "damage": damage}[sys.argv[1]]
    json.dump(verb(Path(sys.argv[2])), sys.stdout, default=bytes.hex)
