"""What a test holds: the settings, a way in, faults to script, and what the service saw."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from airflow_provider_openai_batch.emulator import script
from airflow_provider_openai_batch.emulator.batch import Batch
from airflow_provider_openai_batch.emulator.bill import Bill
from airflow_provider_openai_batch.emulator.calls import Call, Calls, Hook
from airflow_provider_openai_batch.emulator.caps import Load, Refusal
from airflow_provider_openai_batch.emulator.endpoints import ENDPOINTS, likely_url
from airflow_provider_openai_batch.emulator.endpoints.request import Body, Request, Turn
from airflow_provider_openai_batch.emulator.files import File
from airflow_provider_openai_batch.emulator.operations import OPERATIONS
from airflow_provider_openai_batch.emulator.rejection import Rejection
from airflow_provider_openai_batch.emulator.script import Fault, one_of
from airflow_provider_openai_batch.emulator.service import Service
from airflow_provider_openai_batch.emulator.settings import Settings
from airflow_provider_openai_batch.errors import ConfigurationError

if TYPE_CHECKING:
    from openai import OpenAI

API_KEY = "sk-emulator"


@dataclass(kw_only=True, slots=True, eq=False, repr=False)
class Emulator(Settings):
    """The Files and Batches API, for free. Every setting is a keyword, and an attribute that may be changed later.

    A scripted fault lets `skip` chances pass, then strikes `times` times, or always if that is `None`.
    """

    _service: Service = field(init=False)
    _calls: Calls = field(init=False)
    _origin: str | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self._service = Service(self)
        self._calls = Calls(self._service)

    @contextmanager
    def serve(self, host: str = "127.0.0.1", port: int = 0) -> Iterator[Self]:
        """Listen for HTTP, by default on a free port."""
        from airflow_provider_openai_batch.emulator.server import serving

        with serving(self._calls, host, port) as self._origin:
            try:
                yield self
            finally:
                self._origin = None
                self._service.runner.close()

    @property
    def base_url(self) -> str:
        return f"{self._origin or 'http://emulator.invalid'}/emulator{'/openai' if self.azure else ''}/v1"

    def client(self, api_key: str = API_KEY, **options: Any) -> OpenAI:
        """A real client: over HTTP while serving, and otherwise within the process. Each key is a project."""
        import httpx2
        import openai

        from airflow_provider_openai_batch.emulator.transport import InProcess

        # There is no TLS to verify, and loading certificates is most of what a client costs.
        transport = httpx2.HTTPTransport(verify=False) if self._origin else InProcess(self._calls)
        http_client = httpx2.Client(transport=transport)
        return openai.OpenAI(api_key=api_key, base_url=self.base_url, http_client=http_client, **options)

    def answer_to(self, body: Body, url: str | None = None) -> Any:
        """The whole answer that `body` gets: text, a vector, a moderation result or a PNG."""
        return ENDPOINTS.get(url or likely_url(body), Request).read(body).answer(Turn(body, self.answer))

    @property
    def bill(self) -> Bill:
        with self._service.current() as service:
            return service.bill

    @property
    def files(self) -> list[File]:
        """Those that are stored now, in every project, oldest first."""
        with self._service.current() as service:
            return list(service.files.stored.values())

    @property
    def batches(self) -> list[Batch]:
        """All that were created, in every project, oldest first."""
        with self._service.current() as service:
            return list(service.batches.created.values())

    @property
    def requests(self) -> dict[str, Body]:
        """The body that was last sent under each `custom_id`."""
        with self._service.current():
            return {custom_id: body for batch in self.batches for custom_id, body in batch.requests.items()}

    @property
    def refusals(self) -> list[Refusal]:
        """Each time that a batch was turned away at a limit."""
        with self._service.current() as service:
            return list(service.caps.refusals)

    @property
    def enqueued_tokens(self) -> int:
        """What batches hold now, over all models, without foreign load."""
        with self._service.current() as service:
            return service.caps.enqueued_tokens()

    @property
    def peak_enqueued_tokens(self) -> int:
        """The most that one model's batches have held at once, without foreign load."""
        with self._service.current() as service:
            return service.caps.peak_tokens

    @property
    def calls(self) -> list[Call]:
        return list(self._calls.made)

    @property
    def hooks(self) -> list[Hook]:
        """Add a `hook(call, moment)` to have it run "before" and "after" the effect of every call."""
        return self._calls.hooks

    def fail_call(
        self,
        operation: str,
        status: int | None = 500,
        code: str | None = None,
        message: str | None = None,
        *,
        after_effect: bool = False,
        times: int | None = 1,
        skip: int = 0,
    ) -> Fault:
        """Answer an operation, such as "batches.create" or "*", with an error."""
        one_of([*OPERATIONS, "*"], operation)
        how: dict[str, Any] = {"status": status, "code": code, "message": message, "after_effect": after_effect}
        return self._add(script.CallFault(operation=operation, **how, times=times, skip=skip))

    def drop_call(self, operation: str, *, after_effect: bool = False, times: int | None = 1, skip: int = 0) -> Fault:
        """Close the connection with no reply."""
        return self.fail_call(operation, None, after_effect=after_effect, times=times, skip=skip)

    def delay_create(self, seconds: float, status: int | None = 504, *, times: int | None = 1, skip: int = 0) -> Fault:
        """Fail `batches.create` at once, and make its batch `seconds` later."""
        fault = script.CallFault(operation="batches.create", status=status, late_by=seconds, times=times, skip=skip)
        return self._add(fault)

    def cut_download(
        self, at: str = "mid_line", *, silent: bool = False, times: int | None = 1, skip: int = 0
    ) -> Fault:
        """Stop about halfway, at "mid_line" or "line_end". If `silent`, HTTP itself shows nothing wrong."""
        mid_line = one_of(("mid_line", "line_end"), at) == "mid_line"
        return self._add(script.Cut(mid_line=mid_line, silent=silent, times=times, skip=skip))

    def lose_file(self, at: str = "validation", *, times: int | None = 1, skip: int = 0) -> Fault:
        """Say "Cannot find file" of a file that is there, at "create" or in "validation"."""
        return self._add(script.LostFile(at=one_of(("create", "validation"), at), times=times, skip=skip))

    def fail_batch(
        self, code: str, message: str | None = None, *, line: int | None = None, times: int | None = 1, skip: int = 0
    ) -> Fault:
        """Fail the next batch's validation."""
        return self._add(script.ValidationFault(code=code, message=message, line=line, times=times, skip=skip))

    def expire_batch(self, after_rows: int = 0, *, times: int | None = 1, skip: int = 0) -> Fault:
        """The next batch to start runs only its first rows, and expires when it would have finished."""
        return self._add(script.EarlyEnd(status="expired", after_rows=after_rows, times=times, skip=skip))

    def cancel_batch(self, after_rows: int = 0, *, times: int | None = 1, skip: int = 0) -> Fault:
        """The next batch to start is cancelled from outside once its first rows have run."""
        return self._add(script.EarlyEnd(status="cancelled", after_rows=after_rows, times=times, skip=skip))

    def fail_rows(
        self,
        fault: str | int,
        containing: str = "",
        *,
        where: Callable[[Body], object] | None = None,
        custom_id: str | None = None,
        code: str | None = None,
        message: str | None = None,
        times: int | None = 1,
        skip: int = 0,
    ) -> Fault:
        """Give an HTTP status or a named fault to the rows that match. `times` and `skip` count each row's attempts."""

        def matches(row_id: str, body: Body) -> bool:
            return custom_id in (None, row_id) and _contains(body, containing) and (not where or bool(where(body)))

        kind = fault if isinstance(fault, int) else one_of(script.ROW_FAULTS, fault)
        return self._add(
            script.RowFault(kind=kind, code=code, message=message, matches=matches, times=times, skip=skip)
        )

    def clear_faults(self) -> None:
        with self._service.current() as service:
            service.script.clear()

    def foreign_load(
        self, tokens: int = 0, *, requests: int = 0, model: str | None = None, seconds: float | None = None
    ) -> Load:
        """Take up the cap as other people's batches would, for `seconds` or until the result's `stop()`."""
        load = Load(model, tokens, requests)
        with self._service.current() as service:
            service.caps.foreign.append(load)
            if seconds is not None:
                service.timeline.after(seconds, load.stop)
        return load

    def top_up(self, dollars: float) -> None:
        """Add to `credit`, forgiving any overdraft."""
        with self._service.current():
            self.credit = max(self.credit or 0.0, 0.0) + dollars

    def hold(self, status: str = "in_progress", *, after_rows: int = 0) -> None:
        """Keep every batch that reaches `status` there. In progress, each runs its first `after_rows` rows."""
        with self._service.current() as service:
            service.batches.hold(one_of(("validating", "in_progress", "finalizing", "cancelling"), status), after_rows)

    def release(self, batch_id: str | None = None) -> None:
        """Let one held batch go on, or end the hold."""
        with self._acting() as service:
            service.batches.release(service.batches.get(None, batch_id) if batch_id else None)

    def cancel(self, batch_id: str) -> None:
        """Cancel a batch now, as a person in the dashboard would."""
        with self._acting() as service:
            service.batches.cancel(service.batches.get(None, batch_id))

    def _add(self, fault: Fault) -> Fault:
        with self._service.current() as service:
            return service.script.add(fault)

    @contextmanager
    def _acting(self) -> Iterator[Service]:
        try:
            with self._service.current() as service:
                yield service
        except Rejection as rejection:
            raise ConfigurationError(rejection.message) from None


def _contains(value: object, text: str) -> bool:
    if isinstance(value, dict | list):
        return not text or any(_contains(part, text) for part in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and text in value
