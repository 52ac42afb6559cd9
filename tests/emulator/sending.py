"""A batch's round trip through the real SDK."""

import json

CHAT = "/v1/chat/completions"


def chat(text, model="gpt-4o-mini", **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], **more}


def chats(count, **more):
    return [chat(f"ticket {number}.", **more) for number in range(count)]


def strict(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def jsonl(bodies, url=CHAT, **changes):
    lines = ({"custom_id": str(n), "method": "POST", "url": url, "body": body} for n, body in enumerate(bodies))
    return b"".join(json.dumps(line | changes).encode() + b"\n" for line in lines)


def upload(client, content, **more):
    return client.files.create(file=("input.jsonl", content), purpose="batch", **more)


def create(client, file_id, url=CHAT, **more):
    return client.batches.create(input_file_id=file_id, endpoint=url, completion_window="24h", **more)


def submit(client, bodies, url=CHAT):
    content = bodies if isinstance(bodies, bytes) else jsonl(bodies, url)
    return create(client, upload(client, content).id, url).id


def run(client, bodies, url=CHAT):
    return client.batches.retrieve(submit(client, bodies, url))


def lines_of(client, file_id):
    return client.files.content(file_id).content.split(b"\n")[:-1] if file_id else []


def results(client, batch):
    lines = lines_of(client, batch.output_file_id) + lines_of(client, batch.error_file_id)
    return {line["custom_id"]: line for line in map(json.loads, lines)}


def reply_to(client, body, url=CHAT):
    return results(client, run(client, [body], url))["0"]["response"]["body"]


def text_of(line):
    return line["response"]["body"]["choices"][0]["message"]["content"]


def statuses(client, batch):
    """Each row's HTTP status, or why it never ran, in file order."""
    lines = [line for _, line in sorted(results(client, batch).items(), key=lambda pair: int(pair[0]))]
    return [line["response"]["status_code"] if line["response"] else line["error"]["code"] for line in lines]
