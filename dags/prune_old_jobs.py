"""Remove old jobs' files, stored answers and our orphaned remote files. Live jobs are left alone.

Trigger it with `dry_run` to see what would go.
"""

from datetime import UTC, datetime

from airflow.sdk import DAG, Param

from airflow_provider_openai_batch.operators import PruneOperator

with DAG(
    "prune_old_jobs",
    schedule="@daily",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    params={
        "older_than": Param(30, type="number", minimum=0, title="Days to keep a job's rows"),
        "answers_older_than": Param(30, type="number", minimum=0, title="Days to keep answers for reuse"),
        "dry_run": Param(False, type="boolean", title="Only say what would be removed"),
    },
    tags=["openai-batch"],
) as dag:
    PruneOperator(
        task_id="prune",
        older_than="{{ params.older_than }}",
        answers_older_than="{{ params.answers_older_than }}",
        dry_run="{{ params.dry_run }}",
    )
