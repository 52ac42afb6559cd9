"""What the store holds. Each record is stored as JSON, so a new field needs a default and no migration."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import msgspec

from airflow_provider_openai_batch.core.ask.asker import AnswerShape
from airflow_provider_openai_batch.core.count.plan import Plan
from airflow_provider_openai_batch.core.count.prices import Rates
from airflow_provider_openai_batch.core.options import Options

ENDED = frozenset({"completed", "failed", "expired", "cancelled"})


ACTIVE = ("planned", "running")


class Record(msgspec.Struct, kw_only=True):
    pass


class State(StrEnum):
    PLANNED = "planned"
    RESERVED = "reserved"
    UPLOADED = "uploaded"
    CREATING = "creating"
    CREATED = "created"
    COLLECTED = "collected"
    REPLACED = "replaced"


UNSENT = frozenset({State.PLANNED, State.RESERVED, State.UPLOADED})


class Kind(StrEnum):
    REQUESTS = "requests"
    REUSED = "reused"
    """Answers that another job paid for."""
    ASIDE = "aside"
    """Requests that can't be sent as they are."""
    TWIN = "twin"
    """A second batch for a shard, from a create that took effect long after its reply was lost."""
    FOREIGN = "foreign"
    """A batch that other code created. Its remote files are not ours to delete."""


class Fate(StrEnum):
    """What is next for a row without an answer."""

    RETRY = "retry"
    HELD = "held"
    """Until someone clears resubmit."""
    CANCELLED = "cancelled"
    """Until someone resumes the job."""


class Chore(StrEnum):
    """What a shard needs next. It is indexed, so that a step reads only the shards that need something."""

    SEND = "send"
    WATCH = "watch"
    REVIVE = "revive"
    DELETE_INPUT = "delete_input"
    DELETE_OUTPUT = "delete_output"
    RETRY = "retry"
    NONE = "none"


class Shard(Record, kw_only=True, omit_defaults=True):
    id: str
    job_id: str
    revision: str
    """The partition whose row numbers its files use."""
    path: str
    """Of its lines and index in the job's folder, less the suffix."""
    url: str
    model: str
    kind: Kind = Kind.REQUESTS
    state: State = State.PLANNED
    number: int = 0
    """Counts up within the job, so a row's later attempt is in a shard with a higher number."""
    position: int = 0
    """In the job's own queue."""
    root: bool = False
    """Made by the partition step. Every request is in exactly one root."""
    pilot: bool = False
    attempt: int = 1

    requests: int = 0
    tokens: int = 0
    size: int = 0
    wanted: int = 0
    """How many of its requests the revision `counted` still asks."""
    counted: str = ""
    estimate: float | None = None
    ceiling: float | None = None
    dearest: float | None = None
    """The ceiling of its dearest request."""

    account: str = ""
    purse: str = ""
    holding: bool = False
    hold_until: float | None = None
    reserved_at: float | None = None

    uploads: int = 0
    """Begun since its remote input was last deleted. More than `file_id` explains means that one may be lost."""
    discard: bool = False
    """Its upload must be deleted before it is sent again."""
    file_id: str | None = None
    file_created_at: int = 0
    """By the service's clock, which bounds how far back a look-up must list."""
    creates: int = 0
    intent_at: float | None = None
    batch_id: str | None = None
    past_batches: list[str] = []
    status: str = ""
    rows_done: int = 0
    output_file_id: str | None = None
    error_file_id: str | None = None
    created_at: float | None = None
    ended_at: float | None = None
    cancelled_by: str = ""
    """`job` or `person`, once a cancellation is intended or seen."""

    due_at: float = 0.0
    polled_at: float = 0.0
    polls: int = 0
    fileless: int = 0
    """Polls that found the batch ended with answers, but with no file of them."""
    errors: int = 0
    refusals: int = 0
    mishaps: int = 0
    """Creates that came to nothing for a passing reason."""

    results: str | None = None
    results_size: int = 0
    downloads: list[str] = []
    billed_tokens: tuple[int, int, int] | None = None
    """Input, cached and output, as the service totals them for the batch."""
    cost: float | None = None
    at_risk: float = 0.0
    """The most that its lost result lines can have cost, where the service did not say."""
    answered: int = 0
    fates: dict[Fate, int] = {}
    """Rows whose last attempt is in `results`, and has no answer."""
    revived: list[Fate] = []
    output_deleted: bool = False

    @property
    def lines(self) -> str:
        return f"{self.path}.jsonl"

    @property
    def index(self) -> str:
        return f"{self.path}.index"

    @property
    def last_active_at(self) -> float | None:
        """`None` while a batch may be running."""
        return self.ended_at or self.hold_until

    @property
    def in_flight(self) -> bool:
        return self.state is State.CREATED and self.status not in ENDED

    @property
    def may_be_running(self) -> bool:
        return self.in_flight or self.state is State.CREATING

    @property
    def chore(self) -> Chore:
        if self.state is State.PLANNED and not self.discard and (self.wanted or not self.counted):
            return Chore.SEND
        if self.state not in (State.PLANNED, State.COLLECTED, State.REPLACED):
            return Chore.WATCH
        if self.revived:
            return Chore.REVIVE
        if self.uploads or self.file_id:
            return Chore.DELETE_INPUT
        if (self.output_file_id or self.error_file_id) and not self.output_deleted and self.kind is not Kind.FOREIGN:
            return Chore.DELETE_OUTPUT
        return Chore.RETRY if Fate.RETRY in self.fates else Chore.NONE

    @property
    def charge(self) -> float:
        """What it has cost, or may yet."""
        if self.chore is Chore.WATCH:
            return (self.estimate if self.ceiling is None else self.ceiling) or 0.0
        return (self.cost or 0.0) + self.at_risk

    def holds(self, now: float) -> bool:
        return self.holding and (self.hold_until is None or now < self.hold_until)

    def requeue(self, *, discard: bool = False) -> None:
        """Back to planned, keeping its upload unless told not to."""
        self.discard = (discard or self.discard) and bool(self.uploads or self.file_id)
        if self.batch_id:
            self.past_batches = [*self.past_batches, self.batch_id]
        self.state, self.holding = State.PLANNED, False
        self.hold_until = self.intent_at = self.created_at = self.ended_at = None
        self.batch_id = self.output_file_id = self.error_file_id = None
        self.status = self.cancelled_by = ""
        self.polls = self.errors = self.rows_done = self.fileless = 0


class Revision(Record, kw_only=True):
    """What one run of the partition step left. Paths are in the job's folder."""

    id: str
    fingerprint: str
    snapshot: str
    shape: AnswerShape
    models: list[str]
    rates: dict[str, Rates | None]
    output_tokens: int = 0
    """A guess at one answer's length."""
    estimate: float | None = None
    """Of the whole job's cost, as it stood before these requests were first sent."""
    earlier_shapes: dict[str, AnswerShape] = {}
    """Of the earlier revisions whose shape was another."""
    carried: dict[str, str] = {}
    """For each earlier revision, the file that maps its rows to ours."""
    duplicates: str | None = None
    """The file that maps a row to those that share its answer."""
    key: list[str] = []
    prefix: str = ""
    cuts: bool = False

    def shape_of(self, revision_id: str) -> AnswerShape:
        return self.earlier_shapes.get(revision_id, self.shape)


class Stop(Record, kw_only=True):
    """Why nothing more is sent until a person resumes the job."""

    error: str
    message: str
    at: float
    cancels: bool = False
    delivered: bool = False
    """A task has failed on it, so a clear that follows is a reply to it."""


class Usage(Record, kw_only=True, omit_defaults=True):
    """All that the job was billed for."""

    requests: int = 0
    unusable: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float = 0.0
    at_risk: float = 0.0
    saved_by_caching: float = 0.0
    batches: int = 0
    unpriced: bool = False


class Failure(Record, kw_only=True):
    """Rows that share a cause. `message` is set only if it can't be quoting one row."""

    status: str
    code: str
    rows: int
    message: str = ""

    def __str__(self) -> str:
        return f"{self.rows:,} x {self.message or self.code}"


class Trial(Record, kw_only=True, omit_defaults=True):
    """First results since the job was last started, from which it decides whether to go on."""

    good: int = 0
    failures: list[Failure] = []

    @property
    def bad(self) -> int:
        return sum(failure.rows for failure in self.failures)


class Finish(Record, kw_only=True):
    """A batch that completed."""

    at: float
    seconds: float
    requests: int


class Origin(Record, kw_only=True):
    """The Airflow tasks that run a job."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1


class Job(Record, kw_only=True, omit_defaults=True):
    id: str
    name: str
    workspace: str
    options: Options
    revision: Revision
    plan: Plan
    service: str = ""
    account: str = ""
    connection: str = ""
    origin: Origin | None = None
    sources: list[str | dict[str, str]] = []
    destination: str | dict[str, str] | None = None

    state: str = "planned"
    """`planned`, `running`, `stopped`, `failed`, `done`, `dry run`, `rejected` or `pruned`."""
    stop: Stop | None = None
    created_at: float = 0.0
    started_at: float | None = None
    moved_at: float = 0.0
    taken_at: float = 0.0
    """When a worker last started on it."""
    ended_at: float | None = None
    shards: int = 0
    committed: bool = False
    """A shard was reserved at some time, so the job can no longer be planned from nothing."""
    files_left: bool = False
    """It is pruned, but its files are not yet all removed."""

    whole: bool = False
    """It runs in the task group or `run_job`, so every step is sure to follow."""
    fresh: bool = False
    """Its rows were given fresh attempts by a partition, and resubmit has not run since."""
    deletes_output: bool = False
    retries: bool = False
    notifies: bool = False
    approval: str | None = None
    """The fingerprint that waits for a person's approval."""
    asked: str | None = None
    approved: str | None = None

    validated: list[str] = []
    finishes: list[Finish] = []
    """The last few."""
    pilot_pending: bool = False
    doubted_since: int | None = None
    twins_checked: str = ""
    twins: list[str] = []
    errors: int = 0
    due_at: float = 0.0
    """These two pace the check for twins, as a shard's do its steps."""
    told: list[str] = []
    tasks: dict[str, str] = {}
    """For each stage that has begun, the task that runs it."""
    failed_task: str = ""
    """A task that failed for good on an error that didn't stop the job. `note` has the error."""
    clears: dict[str, int] = {}
    """For each task, a number that Airflow changes only when the task is cleared."""

    settled: int = 0
    """Requests of this revision that need no further attempt."""
    running: int = 0
    """Requests that batches have finished, and that are not yet collected."""
    note: str = ""
    usage: Usage = msgspec.field(default_factory=Usage)
    trial: Trial = msgspec.field(default_factory=Trial)
    report: dict[str, Any] | None = None

    @property
    def active(self) -> bool:
        return self.state in ACTIVE

    @property
    def unapproved(self) -> bool:
        return self.approval not in (None, self.approved)

    @property
    def folder_uri(self) -> str:
        """Where its files are, as people and other tasks are told."""
        return f"{self.workspace}/jobs/{self.id}"

    @property
    def progress(self) -> tuple[int, int]:
        """Requests done, and in all."""
        total = self.plan.requests + self.plan.carried
        return (total if self.state == "done" else max(0, min(self.settled + self.running, total))), total


class Lane(Record, kw_only=True, omit_defaults=True):
    """One account's queue for one model. The lane with no model counts the account's batch creations."""

    account: str
    model: str
    cap: int | None = None
    """As the last job to reserve knew it; for display."""
    learned_cap: int | None = None
    learned_at: float = 0.0
    refusals: int = 0
    blocked_until: float = 0.0
    moved_at: float = 0.0
    batch_seconds: float | None = None
    """A moving average of how long batches stay in flight."""
    creations: dict[int, int] = {}
    """By minute."""


class Waiter(Record, kw_only=True):
    """A job's place in a lane's queue."""

    job_id: str
    account: str
    model: str
    tokens: int
    requests: int
    all_tokens: int = 0
    """Of its whole plan, so the most that it can go on to ask for."""
    priority: int
    since: float
    until: float


class StoredAnswers(Record, kw_only=True):
    """A file of usable answers, kept for reuse."""

    uri: str
    service: str
    url: str
    model: str
    shape: str
    """A digest of the shape under which they were judged usable."""
    created_at: float
    rows: int
