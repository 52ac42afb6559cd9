"""The nine operations of the Files and Batches API."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from airflow_provider_openai_batch.emulator.batch import Batch
from airflow_provider_openai_batch.emulator.files import File
from airflow_provider_openai_batch.emulator.life import Order
from airflow_provider_openai_batch.emulator.rejection import Rejection
from airflow_provider_openai_batch.emulator.service import Service


@dataclass
class Asked:
    project: str = field(repr=False)
    id: str
    query: dict[str, str]
    content_type: str
    body: bytes = field(repr=False)


def _upload(service: Service, asked: Asked) -> Any:
    fields, filename = _form(asked)
    if "file" not in fields or "purpose" not in fields:
        raise Rejection(400, "'file' and 'purpose' are required.", "missing_required_parameter")
    seconds = fields.get("expires_after[seconds]")
    lifetime = None if seconds is None else _whole("expires_after", seconds.decode(errors="replace"))
    purpose = fields["purpose"].decode(errors="replace")
    return service.files.upload(asked.project, filename, purpose, fields["file"], lifetime).as_json()


def _form(asked: Asked) -> tuple[dict[str, bytes], str]:
    """Multipart fields and the file's name. The `email` parser is too slow for 200 MB."""
    boundary = asked.content_type.partition("boundary=")[2].strip('"').encode()
    fields, filename = {}, ""
    for part in asked.body.split(b"\r\n--" + boundary)[:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        names = dict(re.findall(r'; (name|filename)="([^"]*)"', head.decode(errors="replace")))
        fields[names.get("name", "")], filename = content, names.get("filename", filename)
    return fields, filename


def _list_files(service: Service, asked: Asked) -> Any:
    files = [file for file in service.files.stored.values() if asked.query.get("purpose") in (None, file.purpose)]
    return _page(service, asked, files if asked.query.get("order") == "asc" else reversed(files), 10_000, 10_000)


def _delete(service: Service, asked: Asked) -> Any:
    del service.files.stored[service.files.get(asked.project, asked.id).id]
    return {"object": "file", "id": asked.id, "deleted": True}


def _create(service: Service, asked: Asked) -> Any:
    try:
        order = msgspec.json.decode(asked.body, type=Order)
    except ValueError as error:
        raise Rejection(400, f"Invalid request: {error}.", "invalid_value") from None
    return service.batches.create(asked.project, order).as_json()


def _cancel(service: Service, asked: Asked) -> Any:
    batch = service.batches.get(asked.project, asked.id)
    service.batches.cancel(batch)
    return batch.as_json()


def _page(service: Service, asked: Asked, every: Iterable[File | Batch], default: int, most: int) -> Any:
    limit = _whole("limit", asked.query.get("limit", str(default)))
    if not 1 <= limit <= most:
        raise Rejection(400, f"'limit' must be from 1 to {most}.", "invalid_value", "limit")
    listed_by = service.timeline.now - service.settings.list_lag_seconds
    items = [item for item in every if item.project == asked.project]
    if after := asked.query.get("after"):
        ids = [item.id for item in items]
        if after not in ids:
            raise Rejection(400, f"There is nothing with the id '{after}' to list after.", "invalid_value", "after")
        items = items[ids.index(after) + 1 :]
    items = [item for item in items if item.created_at <= listed_by]
    page = items[:limit]
    return {
        "object": "list",
        "data": [item.as_json() for item in page],
        "first_id": page[0].id if page else None,
        "last_id": page[-1].id if page else None,
        "has_more": len(items) > limit,
    }


def _whole(name: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise Rejection(400, f"'{name}' must be a whole number.", "invalid_value", name)
    return int(text)


Effect = Callable[[Service, Asked], Any]

OPERATIONS: dict[str, tuple[str, Effect]] = {
    "files.create": ("POST /files", _upload),
    "files.list": ("GET /files", _list_files),
    "files.retrieve": ("GET /files/ID", lambda service, asked: service.files.get(asked.project, asked.id).as_json()),
    "files.content": (
        "GET /files/ID/content",
        lambda service, asked: service.files.get(asked.project, asked.id).content,
    ),
    "files.delete": ("DELETE /files/ID", _delete),
    "batches.create": ("POST /batches", _create),
    "batches.list": (
        "GET /batches",
        lambda service, asked: _page(service, asked, reversed(service.batches.created.values()), 20, 100),
    ),
    "batches.retrieve": (
        "GET /batches/ID",
        lambda service, asked: service.batches.get(asked.project, asked.id).as_json(),
    ),
    "batches.cancel": ("POST /batches/ID/cancel", _cancel),
}
