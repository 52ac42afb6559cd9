import csv
import datetime as dt
import json
import os
import random
import uuid
import zipfile
from decimal import Decimal

import pyarrow as pa
import pytest

from airflow_provider_openai_batch.core.locations import locate
from airflow_provider_openai_batch.core.tables.destinations import open_destination
from airflow_provider_openai_batch.errors import InputError
from tests.tables.tables import AWKWARD, read, rows, saved, write

SUFFIXES = ["csv", "tsv.gz", "jsonl", "jsonl.gz", "parquet", "xlsx"]
TYPED = {
    "small": (pa.array([-8], pa.int8()), "-8"),
    "large": (pa.array([2**64 - 1], pa.uint64()), "18446744073709551615"),
    "float": (pa.array([0.1], pa.float32()), "0.1"),
    "decimal": (pa.array([Decimal("0.00000010")]), "0.00000010"),
    "flag": (pa.array([True]), "true"),
    "day": (pa.array([dt.date(2024, 2, 29)]), "2024-02-29"),
    "time": (pa.array([dt.time(10, 30)]), "10:30:00"),
    "zoned": (pa.array([0], pa.timestamp("ns", "Asia/Kolkata")), "1970-01-01T05:30:00+05:30"),
    "span": (pa.array([dt.timedelta(minutes=1)]), "60"),
    "bytes": (pa.array([b"\xff"]), "/w=="),
    "uuid": (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
    "category": (pa.array(["a"]).dictionary_encode(), "a"),
    "vector": (pa.array([[0.5, 1]], pa.list_(pa.float32(), 2)), "[0.5,1]"),
    "map": (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())), '{"k":1}'),
    "record": (pa.array([{"a": ['"']}]), '{"a":["\\""]}'),
}


@pytest.fixture(params=["local", "memory", "s3"])
def root(request, tmp_path):
    if request.param == "local":
        yield str(tmp_path)
        return
    # The endpoint and the keys come from AWS's usual variables.
    base = "memory://tests" if request.param == "memory" else os.environ.get("OPENAI_BATCH_TEST_S3_URL")
    if not base:
        pytest.skip("set OPENAI_BATCH_TEST_S3_URL, as s3://bucket, to run on S3")
    uri = f"{base}/{uuid.uuid4().hex}"
    yield uri
    location = locate(uri)
    location.fs.rm(location.path, recursive=True)


def random_text(rng):
    return "t" + "".join(rng.choices([*AWKWARD, *',;\t"\\\r\x1b\x85 ', "_x000D_", "<b>&"], k=rng.randint(0, 4)))


def random_column(rng, depth):
    """A type, and a function that makes a value of it or a null."""
    choice = rng.randrange(6 if depth else 4)
    if choice == 4:
        item_type, item = random_column(rng, depth - 1)
        kind, make = pa.list_(item_type), lambda: [item() for _ in range(rng.randint(0, 3))]
    elif choice == 5:
        fields = {random_text(rng): random_column(rng, depth - 1) for _ in range(2)}
        kind = pa.struct({name: field[0] for name, field in fields.items()})
        make = lambda: {name: field[1]() for name, field in fields.items()}  # noqa: E731
    else:
        kind, make = [
            (pa.string(), lambda: random_text(rng)),
            (pa.int64(), lambda: rng.randint(-(2**63), 2**63 - 1)),
            (pa.float64(), lambda: rng.choice([1.0, rng.random() * 10 ** rng.randint(-30, 30)])),
            (pa.bool_(), lambda: rng.random() < 0.5),
        ][choice]
    return kind, lambda: None if rng.random() < 0.2 else make()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("seed", range(5))
def test_any_text_comes_back(tmp_path, suffix, seed):
    rng = random.Random(seed)
    table = pa.table({"id": [f"{n:03}" for n in range(60)], "body": [None, *(random_text(rng) for _ in range(59))]})
    assert rows(write(tmp_path / f"t.{suffix}", table, untrusted=["body"]), "id", "body") == table.to_pylist()


@pytest.mark.parametrize("seed", range(25))
def test_any_json_value_comes_back(tmp_path, seed):
    rng = random.Random(seed)
    columns = {f"c{n}": random_column(rng, 3) for n in range(4)}
    table = pa.table({name: pa.array([make() for _ in range(20)], kind) for name, (kind, make) in columns.items()})
    path = write(tmp_path / "t.jsonl", table)
    assert [json.loads(line) for line in path.read_text("utf-8").splitlines()] == table.to_pylist()
    assert rows(path) == rows(write(tmp_path / "t.parquet", table)) == table.to_pylist()


def test_every_type_survives_parquet_and_has_one_spelling_as_text(tmp_path):
    table = pa.table({name: pa.concat_arrays([a, pa.nulls(1, a.type)]) for name, (a, _) in TYPED.items()})
    table = table.append_column("id", [["a", "b"]])
    # Before 26, pyarrow can't read a null in a list of fixed size from Parquet.
    legible = table if int(pa.__version__.split(".")[0]) >= 26 else table.slice(0, 1)
    assert read(write(tmp_path / "t.parquet", legible)) == legible
    texts, nulls = {name: text for name, (_, text) in TYPED.items()}, dict.fromkeys(TYPED)
    assert rows(write(tmp_path / "t.csv", table), "id", "day") == [texts | {"id": "a"}, nulls | {"id": "b"}]
    for suffix in ("jsonl", "xlsx"):
        first, second = rows(write(tmp_path / f"t.{suffix}", table), "id", "day")
        assert (str(first["large"]), first["zoned"], first["flag"]) == (texts["large"], texts["zoned"], True)
        assert (first["float"], second) == (0.1, nulls | {"id": "b"})


@pytest.mark.parametrize(
    ("text", "in_source", "in_answer"),
    [
        *[(text, True, True) for text in ("=SUM(A1)", " =1+1", "@SUM(A1)", "-2+SUM(A1)")],
        *[(text, False, True) for text in ("- a point", "+44 20 7946", "@name hello", "\tx")],
        *[(text, False, False) for text in ("-5", "+1.5e3", "a=b")],
    ],
)
def test_a_formula_is_defused_in_csv(tmp_path, text, in_source, in_answer):
    path = write(tmp_path / "t.csv", pa.table({"body": [text], "answer": [text]}), untrusted=["answer"])
    with path.open(newline="") as file:
        assert list(csv.reader(file))[1] == ["'" * in_source + text, "'" * in_answer + text]


def test_no_cell_of_a_workbook_is_a_formula_or_a_link(tmp_path):
    table = pa.table({"body": ["=SUM(A1)", "{=A1}", "https://example.com", "<r><t>x</t></r>"]})
    path = write(tmp_path / "t.xlsx", table)
    sheet = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert b"</f>" not in sheet
    assert b"hyperlink" not in sheet
    assert read(path, "body") == table


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_table_with_no_rows_is_written(tmp_path, suffix):
    path = write(tmp_path / f"t.{suffix}", pa.table({"body": pa.array([], pa.string())}))
    assert read(path, "body").to_pydict() == {"body": []}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_is_replaced_whole_or_not_at_all(root, suffix):
    uri, old, new = f"{root}/new/t.{suffix}", pa.table({"body": ["old"]}), pa.table({"body": ["new"]})
    write(uri, old)

    def interrupted():
        yield new
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_destination(uri, locate).write(new.schema, interrupted(), [], [])
    assert read(root, "body") == old
    write(uri, new)
    assert read(f"{root}/*/*.{suffix}", "body") == new
    assert len(locate(root).fs.find(locate(root).path)) == 1


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = saved(tmp_path / "t.csv", "old")
    path.chmod(0o600)
    assert write(path, pa.table({"a": [1]})).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "kind", "count", "message"),
    [
        ("t.txt", pa.string(), 1, "suffix"),
        ("t.parquet.gz", pa.string(), 1, "suffix"),
        ("folder.csv", pa.string(), 1, "is a folder"),
        ("folder.csv/file/t.csv", pa.string(), 1, "Can't write"),
        ("t" * 300 + ".csv", pa.string(), 1, "Can't write"),
        ("t.xlsx", pa.string(), 1_048_576, "1,048,575 rows"),
        ("t.xlsx", pa.list_(pa.float32(), 3072), 1, "may not fit"),
        ("t.parquet", pa.month_day_nano_interval(), 1, "can't hold the column 'v'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_destination_that_would_fail_is_refused_first(tmp_path, name, kind, count, message):
    saved(tmp_path / "folder.csv" / "file", "")
    with pytest.raises(InputError, match=message):
        open_destination(tmp_path / name, locate).check(pa.schema({"v": kind}), [], count)


def test_text_too_long_for_a_cell_is_not_cut(tmp_path):
    with pytest.raises(InputError, match="Row 1, column 'body'"):
        write(tmp_path / "t.xlsx", pa.table({"body": ["x" * 32_768]}))
    assert not list(tmp_path.iterdir())
