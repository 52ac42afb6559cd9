"""Each operator, dropped into a DAG that does the rest itself."""

import json
from pathlib import Path

import pandas as pd
import pytest

from airflow_provider_openai_batch import errors
from tests.world import ready_made, request_line


@pytest.fixture
def five(tmp_path):
    return ready_made(tmp_path / "five.jsonl", [request_line(f"r{n}") for n in range(5)])


@pytest.fixture
def foreign_batch(emulator, five):
    def create():
        client = emulator.client()
        file = client.files.create(file=five, purpose="batch")
        return client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h").id

    return create


def test_partition_needs_no_connection_and_gives_the_shard_paths(run_dag, five, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_OPENAI_DEFAULT")
    ran = run_dag(
        "PartitionJsonlOperator(task_id='p', source=TMP + '/five.jsonl', max_requests_per_shard='{{ 1 + 1 }}')"
    )
    paths = ran.succeeded().xcom("p")["shards"]
    assert paths == ran.xcom("p", "shards")
    assert [len(Path(path).read_bytes().splitlines()) for path in paths] == [2, 2, 1]
    assert b"".join(Path(path).read_bytes() for path in paths) == five.read_bytes()


def test_submit_returns_validated_ids_and_leaves_the_output_for_the_users_own_tasks(run_dag, emulator, five):
    emulator.lose_file()
    ran = run_dag("""
        submit = SubmitBatchOperator(task_id='submit', source=TMP + '/five.jsonl')
        BatchStatusSensor(task_id='by_ids', batch_ids=submit.output['batch_ids'])
        BatchStatusSensor(task_id='by_job', job=submit.output)
    """).succeeded()
    assert ran.xcom("submit")["batch_ids"] == [emulator.batches[1].id]
    [output] = ran.xcom("by_ids")["output_file_ids"]
    assert ran.xcom("by_job")["output_file_ids"] == [output]
    assert len(emulator.client().files.content(output).content.splitlines()) == 5


@pytest.mark.parametrize("input_kept", [True, False])
def test_fetch_takes_another_codes_batch_and_leaves_its_files(run_dag, emulator, foreign_batch, tmp_path, input_kept):
    emulator.fail_rows(500, custom_id="r3")
    batch_id = foreign_batch()
    if not input_kept:
        emulator.client().files.delete(emulator.batches[0].input_file_id)
    theirs = {file.id for file in emulator.files}
    ran = run_dag(f"""
        fetch = FetchResultsOperator(task_id='fetch', batch_ids=[{batch_id!r}])
        resubmit = ResubmitFailedRowsOperator(task_id='resubmit', job=fetch.output)
        MergeResultsOperator(task_id='merge', job=resubmit.output, destination=TMP + '/out.jsonl')
    """).succeeded()
    table = pd.read_json(tmp_path / "out.jsonl", lines=True)
    assert table["custom_id"].tolist() == [f"r{n}" for n in range(5)]
    assert table["batch_status"].tolist() == ["ok"] * 3 + ["ok" if input_kept else "failed", "ok"]
    lines = [line for path in ran.xcom("fetch")["result_files"] for line in Path(path).read_bytes().splitlines()]
    assert sorted(json.loads(line)["custom_id"] for line in lines) == table["custom_id"].tolist()
    assert ({file.id for file in emulator.files}, emulator.bill.paid_twice) == (theirs, [])


def test_the_sensor_tells_the_ways_that_a_batch_ends_apart_deferred_or_not(run_dag, emulator, foreign_batch):
    ids = {}
    for kind, script in {
        errors.BatchExpiredError: lambda: emulator.expire_batch(after_rows=2),
        errors.BatchCancelledError: lambda: emulator.cancel_batch(after_rows=2),
        errors.BatchFailedError: lambda: emulator.fail_batch("invalid_request"),
        errors.JobTimeoutError: emulator.hold,
    }.items():
        script()
        ids[kind] = foreign_batch()
        assert emulator.batches
    ids[errors.BatchNotFoundError] = "batch_of_another_project"
    named = {kind.__name__: batch_id for kind, batch_id in ids.items()}
    ran = run_dag(f"""
        for name, batch_id in {named!r}.items():
            for deferrable in (True, False):
                task_id = f'{{name}}_{{deferrable}}'
                BatchStatusSensor(task_id=task_id, batch_ids=batch_id, deferrable=deferrable, timeout=2)
        BatchStatusSensor(task_id='partial', batch_ids={list(named.values())[:2]!r}, allow_partial=True)
    """)
    for kind in ids:
        for deferrable in (True, False):
            assert isinstance(ran.failures[f"{kind.__name__}_{deferrable}"], kind)
            assert ran.tasks[f"{kind.__name__}_{deferrable}"].try_number == 1
    assert len(ran.xcom("partial")["output_file_ids"]) == 2


def test_cancel_takes_other_codes_batches_and_leaves_those_that_have_ended(run_dag, emulator, foreign_batch):
    ended = foreign_batch()
    assert emulator.batches[0].status == "completed"
    emulator.hold()
    run_dag(f"CancelBatchOperator(task_id='cancel', batch_ids={[ended, foreign_batch()]!r})").succeeded()
    assert [batch.status for batch in emulator.batches] == ["completed", "cancelled"]


def test_a_cancelled_job_can_be_fetched_and_merged_with_its_finished_rows(run_dag, emulator, five):
    emulator.hold(after_rows=2)
    ran = run_dag("""
        submit = SubmitBatchOperator(task_id='submit', source=TMP + '/five.jsonl')
        cancel = CancelBatchOperator(task_id='cancel', job=submit.output)
        fetch = FetchResultsOperator(task_id='fetch', job=cancel.output)
        MergeResultsOperator(task_id='merge', job=fetch.output, max_failed_ratio=1)
    """).succeeded()
    assert (ran.xcom("merge")["ok"], ran.xcom("merge")["cancelled"], emulator.files) == (2, 3, [])


def test_merge_refuses_a_job_whose_results_were_never_fetched(run_dag, emulator, five, tmp_path):
    emulator.hold()
    ran = run_dag("""
        submit = SubmitBatchOperator(task_id='submit', source=TMP + '/five.jsonl')
        MergeResultsOperator(task_id='merge', job=submit.output, destination=TMP + '/out.csv', max_failed_ratio=1)
    """)
    assert "not yet sent or fetched" in str(ran.failures["merge"])
    assert not (tmp_path / "out.csv").exists()


def test_merge_does_not_overwrite_the_source(run_dag, five):
    before = five.read_bytes()
    ran = run_dag("""
        submit = SubmitBatchOperator(task_id='submit', source=TMP + '/five.jsonl')
        MergeResultsOperator(task_id='merge', job=submit.output, destination=TMP + '/five.jsonl')
    """)
    assert (isinstance(ran.failures["merge"], errors.InputError), five.read_bytes()) == (True, before)


def test_each_mapped_task_is_a_job_of_its_own(run_dag, emulator, tmp_path):
    for name in "ab":
        ready_made(tmp_path / f"{name}.jsonl", [request_line(name)])
    ran = run_dag("""
        sources = [TMP + '/a.jsonl', TMP + '/b.jsonl']
        SubmitBatchOperator.partial(task_id='submit', max_attempts=2).expand(source=sources)
    """).succeeded()
    assert len({manifest["job_id"] for manifest in ran.xcom("submit")}) == 2
    assert sorted(emulator.requests) == ["a", "b"]
