"""Three DAGs under one cap, for the Celery test."""

import os

from airflow.sdk import DAG

from airflow_provider_openai_batch import Chat
from airflow_provider_openai_batch.task_group import OpenAIBatchTaskGroup

for name in ("first", "second", "third"):
    with DAG(name, schedule=None):
        OpenAIBatchTaskGroup(
            group_id="ask",
            source=f"s3://storage@lake/in/{name}.parquet",
            key="id",
            request=Chat(model="gpt-4o-mini", prompt="{text}", max_output_tokens=40),
            destination=f"s3://storage@lake/out/{name}.parquet",
            enqueued_token_limit=int(os.environ["CAP"]),
            max_attempts=5,
            max_poll_interval=3,
            doubt_seconds=45,
            default_args={"retries": 5, "retry_delay": 2},
        )
