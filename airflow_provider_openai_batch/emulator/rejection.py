"""The service's way of saying no, to a call or to a row."""

from __future__ import annotations

from typing import Any

_TYPES = {429: "rate_limit_error"}


class Rejection(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.param = status, message, code, param

    def as_json(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        if self.code == "insufficient_quota":
            kind = self.code
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


def scripted(status: int, code: str | None = None, message: str | None = None) -> Rejection:
    return Rejection(status, message or f"The emulator failed this request with status {status}.", code)


def cannot_find(file_id: str) -> str:
    return f"Cannot find file {file_id}, or organization org-emulator does not have access to it."
