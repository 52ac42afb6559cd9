"""Run by .ci/install where no extra is installed: each error must name the one that is missing."""

from pathlib import Path

import pandas as pd

from airflow_provider_openai_batch import Chat, OpenAIBatchError, plan_job
from airflow_provider_openai_batch.hooks.storage import locate


def plan(**given):
    return plan_job(**{"source": pd.DataFrame({"a": ["b"]}), "request": Chat(model="m", prompt="{a}")} | given)


Path("in.xlsx").touch()
for extra, use in [
    ("postgres", lambda: plan(store_url="postgresql://me@127.0.0.1/store")),
    ("excel", lambda: plan(source="in.xlsx")),
    ("excel", lambda: plan(destination="out.xlsx")),
    ("s3", lambda: plan(source="s3://bucket/in.csv")),
    ("gcs", lambda: plan(destination="gs://bucket/out.csv")),
    ("azure", lambda: plan(workspace="az://container/workspace")),
    ("s3", lambda: locate("s3://connection@bucket/in.csv")),
    ("gcs", lambda: locate("gs://bucket/in.csv")),
    ("azure", lambda: locate("abfs://connection@container/in.csv")),
]:
    try:
        use()
    except OpenAIBatchError as error:
        assert f"`{extra}` extra" in str(error), error
    else:
        raise AssertionError(f"The `{extra}` extra was not missed.")
print("Every missing extra is named.")
