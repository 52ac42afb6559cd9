"""Stored files, each visible to its own project."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

from airflow_provider_openai_batch.emulator.clock import Timeline
from airflow_provider_openai_batch.emulator.endpoints.request import digest_of
from airflow_provider_openai_batch.emulator.rejection import Rejection
from airflow_provider_openai_batch.emulator.settings import Settings

_PURPOSES = ("assistants", "batch", "fine-tune", "vision", "user_data", "evals")
_DAY = 86_400
_AZURE_LASTING_FILES = 500


@dataclass
class File:
    id: str
    filename: str
    purpose: str
    created_at: float
    expires_at: int | None
    project: str = field(repr=False)
    content: bytes = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        return {
            "object": "file",
            "id": self.id,
            "purpose": self.purpose,
            "filename": self.filename,
            "bytes": len(self.content),
            "created_at": int(self.created_at),
            "expires_at": self.expires_at,
            "status": "processed",
            "status_details": None,
        }


class Files:
    def __init__(self, settings: Settings, timeline: Timeline) -> None:
        self._settings, self._timeline = settings, timeline
        self._numbers = itertools.count()
        self.stored: dict[str, File] = {}

    def upload(self, project: str, filename: str, purpose: str, content: bytes, lifetime: int | None) -> File:
        if purpose not in _PURPOSES:
            raise Rejection(400, f"'purpose' must be one of {', '.join(_PURPOSES)}.", param="purpose")
        if purpose == "batch" and not filename.endswith(".jsonl"):
            raise Rejection(400, "Invalid file format for Batch API. Must be .jsonl", param="file")
        self.check_lifetime("expires_after", lifetime)
        if self._settings.azure and lifetime is None:
            lasting = sum(file.purpose == "batch" and not file.expires_at for file in self.stored.values())
            if lasting >= _AZURE_LASTING_FILES:
                raise Rejection(400, f"At most {_AZURE_LASTING_FILES} files may have no expiry.", "quotaExceeded")
        return self.add(project, filename, purpose, content, lifetime)

    def check_lifetime(self, name: str, seconds: int | None) -> None:
        shortest = 14 * _DAY if self._settings.azure else 3600
        if seconds is not None and not shortest <= seconds <= 30 * _DAY:
            raise Rejection(400, f"'{name}.seconds' must be from {shortest} to {30 * _DAY}.", param=name)

    def add(self, project: str, filename: str, purpose: str, content: bytes, lifetime: int | None) -> File:
        now = self._timeline.now
        file_id = "file-" + digest_of(["file", self._settings.seed, next(self._numbers), now]).hex()[:22]
        self.stored[file_id] = File(file_id, filename, purpose, now, lifetime and int(now + lifetime), project, content)
        if lifetime:
            self._timeline.after(lifetime, lambda: self.stored.pop(file_id, None))
        return self.stored[file_id]

    def get(self, project: str, file_id: str) -> File:
        file = self.stored.get(file_id)
        if file is None or file.project != project:
            raise Rejection(404, f"No such File object: {file_id}", param="id")
        return file
