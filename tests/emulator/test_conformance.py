import json

import jsonschema_rs
import openai
import pytest

from tests.datasets import dataset
from tests.emulator.sending import chat, chats, create, jsonl, reply_to, results, run, submit, upload


def without_nulls(value):
    """The specification forbids many nulls that the real service sends."""
    if isinstance(value, dict):
        return {name: without_nulls(part) for name, part in value.items() if part is not None}
    return [without_nulls(part) for part in value] if isinstance(value, list) else value


def recorded(name):
    text = (dataset("real-batches") / name).read_text()
    return [json.loads(line) for line in text.splitlines()] if name.endswith(".jsonl") else json.loads(text)


def kinds(value):
    return {name: type(part) for name, part in value.items()}


def test_every_reply_fits_the_specification(emulator, client):
    components = json.loads((dataset("openapi") / "openapi-batch.json").read_text())["components"]

    def check(name, value):
        jsonschema_rs.validate({"$ref": f"#/components/schemas/{name}", "components": components}, value)

    emulator.fail_rows(400, custom_id="0")
    emulator.fail_batch("invalid_request", line=1)
    emulator.expire_batch(2)
    emulator.cancel_batch(2)
    batches = [run(client, chats(3)) for _ in range(4)]
    for status in ("finalizing", "in_progress", "validating"):
        emulator.hold(status)
        batches.append(run(client, chats(1)))
    batches.append(client.batches.cancel(batches[-1].id))

    assert len({batch.status for batch in batches}) == 8
    for batch in batches:
        check("Batch", without_nulls(batch.to_dict()))
        for line in results(client, batch).values():
            check("BatchRequestOutput", without_nulls(line))
    check("ListBatchesResponse", without_nulls(client.batches.with_raw_response.list().http_response.json()))
    check("ListFilesResponse", without_nulls(client.files.with_raw_response.list().http_response.json()))
    check("DeleteFileResponse", client.files.delete(batches[0].input_file_id).to_dict())
    with pytest.raises(openai.NotFoundError) as raised:
        client.files.retrieve(batches[0].input_file_id)
    check("ErrorResponse", raised.value.response.json())


def test_a_recorded_chat_batch_replays_with_the_same_fields_and_input_tokens(emulator, client):
    file = upload(client, (dataset("real-batches") / "curator-chat/input.jsonl").read_bytes())
    real_file = recorded("curator-chat/file-object.json")
    assert kinds(real_file).items() <= kinds(file.to_dict()).items()
    assert file.bytes == real_file["bytes"]

    real = {batch["status"]: batch for batch in recorded("curator-chat/batch-objects.jsonl")}
    assert list(real) == ["validating", "in_progress", "finalizing", "completed"]
    batch = create(client, file.id, metadata=real["validating"]["metadata"]).to_dict()
    assert batch["request_counts"] == real["validating"]["request_counts"]
    assert kinds(real["validating"]).items() <= kinds(batch).items()
    for status in ("in_progress", "finalizing", "completed"):
        emulator.release() if status == "completed" else emulator.hold(status)
        batch = client.batches.retrieve(create(client, file.id, metadata={}).id)
        assert kinds(real[status]).items() <= kinds(batch.to_dict()).items()

    lines = results(client, batch)
    for real_line in recorded("curator-chat/output.jsonl"):
        pair = lines[real_line["custom_id"]], real_line
        bodies = [line["response"]["body"] for line in pair]
        choices = [body["choices"][0] for body in bodies]
        for ours, theirs in (pair, [line["response"] for line in pair], bodies, choices):
            assert kinds(ours) == kinds(theirs)
        assert bodies[0]["usage"]["prompt_tokens"] == bodies[1]["usage"]["prompt_tokens"]


def test_a_cancellation_during_validation_is_as_recorded(emulator, client):
    real = recorded("ruby-openai-list/cancel-response.json")
    emulator.hold("validating")
    batch = client.batches.cancel(submit(client, jsonl([chat("a")]))).to_dict()
    assert kinds(real).items() <= kinds(batch).items()
    assert (batch["status"], batch["request_counts"]) == (real["status"], real["request_counts"])


def test_a_response_has_no_field_or_tokens_that_a_recorded_one_lacks(client):
    real = recorded("chatlas-responses/plain-output.jsonl")[0]["response"]["body"]
    ours = reply_to(client, recorded("chatlas-responses/submit-input.jsonl")[0]["body"], "/v1/responses")
    assert kinds(ours).items() <= kinds(real).items()
    assert kinds(ours["output"][0]) == kinds(real["output"][0])
    assert kinds(ours["output"][0]["content"][0]) == kinds(real["output"][0]["content"][0])
    assert ours["usage"]["input_tokens"] == real["usage"]["input_tokens"]
