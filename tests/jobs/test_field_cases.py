"""What has gone wrong for people who run batches. The cases that need Airflow are in tests/airflow."""

import logging

import pandas as pd
import pyarrow.parquet as pq
import pytest

from airflow_provider_openai_batch import Chat, Embeddings, errors
from airflow_provider_openai_batch.core.endpoints import endpoint_for
from tests.world import MODEL, Crash, ready_made, request_line, tickets


def test_a_late_refusal_for_tokens_waits_and_creates_again_from_the_same_upload(world):
    world.emulator.enqueued_token_limit = 1000
    world.emulator.foreign_load(990, seconds=1800)
    report = world.run(tickets(5))
    world.assert_whole(report, tickets(5))
    assert len(world.emulator.refusals) > 1
    assert world.calls("files.create") == 1
    assert report.attempts == {"1": 5}


@pytest.mark.parametrize(("validate_seconds", "least"), [(0, 10), (1800, 5)], ids=["between tries", "during a try"])
def test_a_one_row_batch_refused_for_hours_backs_off_until_the_deadline_and_says_why(world, validate_seconds, least):
    world.emulator.validate_seconds = validate_seconds
    world.emulator.enqueued_token_limit = 1000
    world.emulator.foreign_load(1000)
    world.fails(errors.JobTimeoutError, tickets(1), "refused a batch", timeout=6 * 3600)
    assert least < world.calls("batches.create") < 6 * 12 + 10
    assert world.calls("files.create") == 1
    in_flight = [batch.input_file_id for batch in world.emulator.batches if not batch.ended]
    assert [file.id for file in world.emulator.files] == in_flight
    assert len(in_flight) == bool(validate_seconds)


def test_embedding_batches_wait_when_the_queue_holds_too_many_requests(world):
    world.emulator.foreign_load(0, requests=endpoint_for("/v1/embeddings").max_enqueued_requests, seconds=3600)
    report = world.run(tickets(6), request=Embeddings(model="text-embedding-3-small", prompt="{text}", dimensions=4))
    assert world.emulator.refusals
    assert (report.ok, report.attempts) == (6, {"1": 6})


def test_a_worker_that_dies_just_after_create_makes_one_batch(world):
    world.crash_at("batches.create")
    world.fails(Crash, tickets(5))
    world.assert_whole(world.run(tickets(5)), tickets(5))
    assert len(world.emulator.batches) == 1


@pytest.mark.parametrize("status", [None, 408, 409, 500, 504])
@pytest.mark.parametrize("took_effect", [True, False])
def test_a_lost_reply_to_create_makes_one_batch(world, status, took_effect):
    world.emulator.list_lag_seconds = 400
    if status:
        world.emulator.fail_call("batches.create", status, after_effect=took_effect)
    else:
        world.emulator.drop_call("batches.create", after_effect=took_effect)
    world.assert_whole(world.run(tickets(5)), tickets(5))
    assert len(world.emulator.batches) == 1


@pytest.mark.parametrize("at", ["create", "validation"])
def test_a_file_that_cannot_be_found_is_tried_again_a_bounded_number_of_times(world, at):
    world.emulator.lose_file(at, times=2)
    world.assert_whole(world.run(tickets(5)), tickets(5))
    assert world.calls("files.create") == 1
    world.emulator.lose_file(at, times=None)
    world.fails(errors.BatchFailedError, tickets(5, 5), "(?i)find file", name="another")
    assert world.calls("batches.create") == 3 + 6


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize("at", ["mid_line", "line_end"])
def test_a_cut_download_is_fetched_again_and_not_run_again(world, at, silent):
    world.emulator.cut_download(at, silent=silent, times=2)
    world.assert_whole(world.run(tickets(30)), tickets(30))
    assert len(world.emulator.batches) == 1


def test_a_batch_whose_rows_all_failed_fails_with_the_commonest_causes(world):
    world.emulator.fail_rows(400, "#1", code="too_long", message="Too long.", times=None)
    world.emulator.fail_rows(400, code="bad_value", message="Bad temperature.", times=None)
    destination = world.folder / "out.parquet"
    error = world.fails(
        errors.TooManyFailuresError, tickets(30), "19 x .*Bad temperature.*11 x .*Too long", destination=destination
    )
    assert not destination.exists()
    assert pq.read_table(error.report.table)["batch_status"].to_pylist() == ["failed"] * 30


def test_a_400_fails_its_row_with_the_inner_message_and_is_not_retried(world):
    world.emulator.fail_rows(400, "#3#", message="No such parameter.")
    row = world.run(tickets(9)).to_pandas().iloc[3]
    assert (row.batch_status, row.batch_attempts) == ("failed", 1)
    assert "No such parameter." in row.batch_error
    assert pd.isna(row.answer)
    assert len(world.emulator.batches) == 1


def test_an_unreadable_line_is_kept_and_its_row_alone_is_retried(world):
    world.emulator.fail_rows("unreadable", "#3#")
    report = world.run(tickets(9))
    assert (report.ok, [batch.total for batch in world.emulator.batches]) == (9, [9, 1])
    [kept] = world.folder.glob("workspace/jobs/*/results/*.unreadable")
    assert kept.read_bytes().count(b"\n") == 1
    assert report.cost == pytest.approx(world.emulator.bill.total)


def test_an_answer_that_ended_on_length_is_not_ok(world):
    world.emulator.fail_rows("length", "#3#")
    row = world.run(tickets(9)).to_pandas().iloc[3]
    assert row.batch_status == "invalid"
    assert pd.isna(row.answer)
    assert len(world.emulator.batches) == 1


def test_after_an_expiry_only_the_unfinished_rows_are_sent_again(world):
    world.emulator.expire_batch(after_rows=2)
    report = world.run(tickets(5), max_attempts=1)
    world.assert_whole(report, tickets(5))
    assert [batch.total for batch in world.emulator.batches] == [5, 3]
    assert report.cost == pytest.approx(world.emulator.bill.total)


def test_a_batch_cancelled_from_outside_is_a_final_error_that_keeps_and_costs_its_finished_rows(world):
    world.emulator.cancel_seconds = 900
    world.emulator.cancel_batch(after_rows=2)
    report = world.fails(errors.BatchCancelledError, tickets(5), "from outside").report
    assert (report.ok, report.cancelled, len(world.emulator.batches)) == (2, 3, 1)
    assert report.cost == pytest.approx(world.emulator.bill.total)
    world.assert_whole(world.run(tickets(5)), tickets(5))


def test_credit_that_runs_out_stops_the_job_and_a_top_up_sends_only_what_is_left(world):
    source, limits = tickets(60), {"max_requests_per_shard": 10, "max_batches_in_flight": 1}
    world.emulator.credit = world.plan(source).estimated_cost / 5
    report = world.fails(errors.OutOfCreditError, source, "out of credit", **limits).report
    assert 0 < report.ok < 60
    world.emulator.top_up(10)
    world.assert_whole(world.run(source, **limits), source)


def test_a_key_of_another_project_names_that_cause_and_pays_again_only_if_told_to(world):
    world.crash_at("batches.retrieve")
    world.fails(Crash, tickets(5))
    other = world.emulator.client(api_key="sk-other")
    world.fails(errors.BatchNotFoundError, tickets(5), "another project", client=other)
    assert len(world.emulator.batches) == 1
    assert world.run(tickets(5), client=other, pay_again=True).ok == 5


def test_a_key_of_another_project_never_takes_a_lost_create_for_absent(world):
    world.crash_at("batches.create")
    world.fails(Crash, tickets(5))
    world.fails(errors.BatchNotFoundError, tickets(5), "another project", client=world.emulator.client(api_key="sk-2"))
    assert len(world.emulator.batches) == 1


def test_a_job_that_fails_with_batches_in_flight_lists_them_and_their_tokens_come_free(world, caplog):
    world.emulator.enqueued_token_limit = cap = world.plan(tickets(8)).input_tokens
    with caplog.at_level(logging.WARNING):
        world.fails(errors.JobTimeoutError, tickets(8), timeout=300, enqueued_token_limit=cap)
    assert all(batch.id in caplog.text for batch in world.emulator.batches)
    assert f"openai-batch cancel {world.job().id}" in caplog.text
    assert world.run(tickets(8, 8), name="next", enqueued_token_limit=cap).ok == 8
    assert world.emulator.refusals == []


def test_50001_short_rows_are_split_by_count(world):
    assert world.plan(tickets(50_001, words=0)).shards == 2


def test_shards_are_split_by_the_bytes_written_and_a_row_over_the_limit_fails_alone(world):
    source = pd.DataFrame({"text": [f"{n} " + "é\\" * (5000 if n == 7 else 300) for n in range(20)]})
    world.emulator.max_bytes_per_file = 5000
    table = world.run(source, max_bytes_per_shard=5000).to_pandas()
    assert table["batch_status"].tolist() == ["failed" if n == 7 else "ok" for n in range(20)]
    assert "over the limit of 5,000" in table["batch_error"][7]


def test_a_line_without_method_and_a_repeated_id_are_named_by_line_before_any_upload(world):
    lines = [request_line(f"r{n}") for n in range(40_000)]
    path = ready_made(world.folder / "repeat.jsonl", [*lines, request_line("r2")])
    world.fails(errors.InputError, path, r"line 40,?001 repeats .*line 3", request=None)
    del lines[4]["method"]
    world.fails(errors.InputError, ready_made(path, lines[:9]), r"(?s)line 5.*method", request=None)
    assert world.emulator.calls == []


def test_two_models_in_one_file_are_split_by_model(world):
    lines = [request_line(f"r{n}", [MODEL, "gpt-4o"][n % 2]) for n in range(6)]
    table = world.run(ready_made(world.folder / "two.jsonl", lines), request=None).to_pandas()
    assert table["custom_id"].tolist() == [f"r{n}" for n in range(6)]
    assert table["answer"].tolist() == [world.emulator.answer_to(entry["body"]) for entry in lines]
    assert sorted(batch.model for batch in world.emulator.batches) == ["gpt-4o", MODEL]


def test_results_in_another_order_are_joined_by_custom_id(world):
    world.assert_whole(world.run(tickets(200), max_requests_per_shard=70), tickets(200))


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_a_cell_reaches_the_model_as_typed_and_stays_text(world, suffix):
    cells = ["{{ 6*7 }}", "{other}", "<|endoftext|>", "a\u2028b\u0085", "two\nlines", "nul\0", "=SUM(A1)", " pad "]
    world.emulator.answer = lambda body: body["messages"][-1]["content"]
    destination = world.folder / f"out.{suffix}"
    source = pd.DataFrame({"text": cells, "other": "x"})
    world.run(source, request=Chat(model=MODEL, prompt="{text}"), destination=destination)
    assert sorted(body["messages"][-1]["content"] for body in world.emulator.requests.values()) == sorted(cells)
    if suffix == "csv":
        written = pd.read_csv(destination, engine="python")["answer"].tolist()
        assert written == [f"'{cell}" if cell.startswith("=") else cell for cell in cells]
    else:
        table = pd.read_parquet(destination) if suffix == "parquet" else pd.read_json(destination, lines=True)
        assert table["text"].tolist() == table["answer"].tolist() == cells
