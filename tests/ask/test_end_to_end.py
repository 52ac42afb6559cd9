import json

import pandas as pd
import pyarrow.parquet as pq
import pytest

from airflow_provider_openai_batch import Chat, Embeddings, Moderations, Responses, run_job
from airflow_provider_openai_batch.emulator import Emulator

SCHEMA = {"type": "object", "properties": {"label": {"enum": ["a", "b"]}, "score": {"type": "number"}}}


@pytest.fixture
def run(tmp_path):
    def run(source, request=None):
        emulator = Emulator()
        run_job(
            name="trial",
            source=source,
            request=request,
            destination=tmp_path / "out.parquet",
            client=emulator.client(),
            workspace=str(tmp_path / "workspace"),
            store_url=f"sqlite:///{tmp_path}/store.db",
            poll_interval=0.01,
        )
        assert emulator.bill.paid_twice == []
        return pq.read_table(tmp_path / "out.parquet").to_pydict()

    return run


@pytest.mark.parametrize(
    ("asked", "column"),
    [
        (Chat(model="gpt-5-mini", prompt="{text}", answer=SCHEMA), "label"),
        (Responses(model="gpt-5-mini", prompt="{text}", answer=SCHEMA), "score"),
        (Embeddings(model="text-embedding-3-small", prompt="{text}", dimensions=4), "embedding"),
        (Moderations(prompt="{text}"), "flagged"),
    ],
)
def test_each_request_comes_back_answered(run, asked, column):
    table = run(pd.DataFrame({"text": ["one", None, "two\u2028"]}), asked)
    assert table["batch_status"] == ["ok", "skipped", "ok"]
    assert [value is not None for value in table[column]] == [True, False, True]


def test_a_ready_made_file_may_mix_endpoints(run, tmp_path):
    bodies = {
        "/v1/completions": {"model": "gpt-3.5-turbo-instruct", "prompt": "Once"},
        "/v1/embeddings": {"model": "text-embedding-3-small", "input": "Once"},
        "/v1/images/generations": {"model": "gpt-image-1", "prompt": "A cat"},
    }
    lines = [{"custom_id": url, "method": "POST", "url": url, "body": body} for url, body in bodies.items()]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    table = run(tmp_path / "in.jsonl")
    assert table["custom_id"] == list(bodies)
    for row, column in enumerate(["answer", "embedding", "image"]):
        assert [value is not None for value in table[column]] == [other == row for other in range(3)]
    assert (tmp_path / table["image"][2]).read_bytes().startswith(b"\x89PNG")
