import json

import httpx2
import openai
import pytest

from tests.emulator.sending import (
    chat,
    chats,
    create,
    jsonl,
    lines_of,
    record,
    reply_to,
    results,
    run,
    statuses,
    strict,
    submit,
    upload,
)


@pytest.mark.parametrize("after_effect", [False, True])
def test_a_call_fails_before_or_after_its_effect(emulator, either_client, after_effect):
    file_id = upload(either_client, jsonl(chats(1))).id
    emulator.fail_call("batches.create", 504, message="gateway", after_effect=after_effect)
    emulator.drop_call("batches.create", after_effect=after_effect)
    with pytest.raises(openai.InternalServerError, match="gateway"):
        create(either_client, file_id)
    with pytest.raises(openai.APIConnectionError):
        create(either_client, file_id)
    create(either_client, file_id)

    assert [call.status for call in emulator.calls] == [200, 504, None, 200]
    assert len(emulator.bill.paid_twice) == 2 * after_effect


def test_a_fault_skips_then_strikes_so_many_times(emulator, client):
    fault = emulator.fail_call("*", 429, skip=1, times=2)
    client.batches.list()
    for call in (client.files.list, client.batches.list):
        with pytest.raises(openai.RateLimitError):
            call()
    client.batches.list()
    emulator.fail_call("*", times=None).stop()
    client.batches.list()
    emulator.fail_call("*", times=None)
    emulator.clear_faults()
    client.batches.list()
    assert fault.hits == 2


def test_a_create_can_take_effect_late(emulator, client, clock):
    emulator.delay_create(90)
    with pytest.raises(openai.InternalServerError):
        submit(client, chats(1))
    clock.advance(89)
    assert list(client.batches.list()) == []
    clock.advance(1)
    assert [batch.status for batch in client.batches.list()] == ["completed"]


@pytest.mark.parametrize("at", ["mid_line", "line_end"])
@pytest.mark.parametrize("rows", [1, 9])
def test_a_download_is_cut_loudly_or_silently(emulator, either_client, at, rows):
    file_id = run(either_client, chats(rows)).output_file_id
    emulator.cut_download(at)
    emulator.cut_download(at, silent=True)
    with either_client.files.with_streaming_response.content(file_id) as response, pytest.raises(httpx2.HTTPError):
        list(response.iter_bytes())
    cut, whole = (either_client.files.content(file_id).content for _ in range(2))

    assert whole.startswith(cut)
    assert len(cut) < len(whole) == either_client.files.retrieve(file_id).bytes
    assert (cut[-1:] in b"\n") == (at == "line_end")


def test_a_file_goes_missing_for_a_moment(emulator, client):
    file_id = upload(client, jsonl(chats(1))).id
    emulator.lose_file("create")
    emulator.lose_file("validation")
    with pytest.raises(openai.BadRequestError, match="Cannot find file"):
        create(client, file_id)
    assert "Cannot find file" in client.batches.retrieve(create(client, file_id).id).errors.data[0].message
    assert client.batches.retrieve(create(client, file_id).id).status == "completed"


@pytest.mark.parametrize("run_seconds", [0, 100])
@pytest.mark.parametrize(("method", "status"), [("expire_batch", "expired"), ("cancel_batch", "cancelled")])
def test_the_next_batch_to_start_ends_early(emulator, client, clock, run_seconds, method, status):
    emulator.run_seconds = run_seconds
    emulator.fail_batch("invalid_request", line=3)
    getattr(emulator, method)(after_rows=2)
    ids = [submit(client, chats(5)) for _ in range(3)]
    clock.advance(100)
    failed, early, whole = map(client.batches.retrieve, ids)

    assert (failed.errors.data[0].line, early.status, whole.status) == (3, status, "completed")
    assert statuses(client, early) == [200, 200, *[f"batch_{status}"] * 3]
    assert len(emulator.bill.entries) == 7


def test_rows_that_never_answer_are_free_and_pass_on_their_next_attempt(emulator, client):
    emulator.fail_rows(400, "ticket 0.", code="context_length_exceeded", message="Too long.", times=None)
    emulator.fail_rows("timeout", custom_id="1")
    emulator.fail_rows("missing", where=lambda body: "2" in body["messages"][0]["content"])
    batch = run(client, chats(3))
    line = results(client, batch)["0"]

    assert (batch.status, batch.output_file_id, emulator.bill.entries) == ("completed", None, [])
    assert statuses(client, batch) == [400, "request_timeout"]
    assert (line["error"], line["response"]["body"]["error"]["message"]) == (None, "Too long.")
    assert statuses(client, run(client, chats(3))) == [400, 200, 200]


@pytest.mark.parametrize(
    ("fault", "finish_reason", "fields"),
    [
        ("refusal", "stop", ["role", "refusal"]),
        ("length", "length", ["role", "content"]),
        ("content_filter", "content_filter", ["role"]),
        ("empty", "stop", ["role"]),
        ("off_schema", "stop", ["role", "content"]),
        ("not_json", "stop", ["role", "content"]),
    ],
)
def test_an_unusable_answer_is_billed(emulator, client, fault, finish_reason, fields):
    body = chat("a", response_format=strict(record(team={"type": "string"})))
    emulator.fail_rows(fault)
    choice = reply_to(client, body)["choices"][0]

    assert choice["finish_reason"] == finish_reason
    assert [name for name, value in choice["message"].items() if value] == fields
    assert choice["message"]["content"] != emulator.answer_to(body)
    assert [(entry.outcome, entry.usable) for entry in emulator.bill.entries] == [(fault, False)]


def test_a_line_can_be_unreadable_or_repeated(emulator, client):
    emulator.fail_rows("unreadable", custom_id="0")
    emulator.fail_rows("repeated", custom_id="1")
    broken, first, second = sorted(lines_of(client, run(client, chats(2)).output_file_id), key=len)
    with pytest.raises(json.JSONDecodeError):
        json.loads(broken)
    assert first == second
    assert [entry.usable for entry in emulator.bill.entries] == [False, True]


def test_passing_errors_are_drawn_afresh_for_each_attempt(emulator, client):
    emulator.error_rate = 0.2
    first, second = (statuses(client, run(client, chats(500))) for _ in range(2))
    assert first != second
    assert 70 < first.count(500) < 130


class Killed(Exception):
    pass


@pytest.mark.parametrize(("when", "batches"), [("before", 0), ("after", 1)])
def test_a_hook_can_kill_the_caller_on_either_side_of_an_effect(emulator, client, when, batches):
    def hook(call, moment):
        if (call.operation, moment) == ("batches.create", when):
            raise Killed

    emulator.hooks.append(hook)
    with pytest.raises(Killed):
        submit(client, chats(1))
    assert len(emulator.batches) == batches
