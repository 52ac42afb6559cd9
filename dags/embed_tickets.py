"""Give each ticket a vector, for search or clustering."""

import os
from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_openai_batch import Embeddings
from airflow_provider_openai_batch.task_group import OpenAIBatchTaskGroup

AIRFLOW_HOME = os.environ.get("AIRFLOW_HOME", "~/airflow")
OUTPUT = os.environ.get("OPENAI_BATCH_EXAMPLE_OUTPUT", f"{AIRFLOW_HOME}/openai_batch/examples")

with DAG("embed_tickets", schedule=None, tags=["openai-batch"]) as dag:
    OpenAIBatchTaskGroup(
        group_id="embed",
        source=str(Path(__file__).parent / "data" / "tickets.csv"),
        key="ticket_id",
        keep_columns=["subject"],
        request=Embeddings(
            model="text-embedding-3-small",
            prompt="{subject}\n{body}",
            dimensions=256,
            max_input_tokens=8000,
            cut_column="body",
        ),
        destination=f"{OUTPUT}/ticket_vectors.parquet",
        max_cost=1,
    )
