"""The store's tables, and the steps that bring an older store up to date."""

from __future__ import annotations

import uuid
from collections.abc import Callable

import sqlalchemy as sa

from airflow_provider_openai_batch.errors import ConfigurationError

metadata = sa.MetaData()


def _table(name: str, *columns: sa.Column[object] | sa.Index) -> sa.Table:
    """The record is in `data`; other columns repeat the fields that queries need."""
    return sa.Table(f"openai_batch_{name}", metadata, *columns, sa.Column("data", sa.Text, nullable=False))


def _text(name: str, *, key: bool = False) -> sa.Column[object]:
    return sa.Column(name, sa.Text, primary_key=key, nullable=False)


about = sa.Table("openai_batch_store", metadata, _text("id", key=True), sa.Column("format", sa.Integer))
jobs = _table(
    "jobs",
    _text("id", key=True),
    _text("name"),
    _text("state"),
    _text("dag_id"),
    _text("run_id"),
    sa.Column("created_at", sa.Double),
    sa.Index("openai_batch_jobs_name", "name"),
    sa.Index("openai_batch_jobs_run", "dag_id", "run_id"),
    sa.Index("openai_batch_jobs_created", "created_at"),
)
shards = _table(
    "shards",
    _text("id", key=True),
    _text("job_id"),
    _text("chore"),
    _text("account"),
    _text("model"),
    _text("purse"),
    sa.Column("number", sa.Integer),
    sa.Column("position", sa.Integer),
    sa.Column("holding", sa.Boolean),
    sa.Column("charge", sa.Double),
    sa.Column("last_active_at", sa.Double),
    sa.Index("openai_batch_shards_chore", "job_id", "chore", "model", "position", "number"),
    sa.Index("openai_batch_shards_lane", "account", "model", "holding"),
    sa.Index("openai_batch_shards_purse", "purse", "last_active_at"),
)
lanes = _table("lanes", _text("account", key=True), _text("model", key=True))
waiters = _table("waiters", _text("account", key=True), _text("model", key=True), _text("job_id", key=True))
answers = _table("answers", _text("uri", key=True), _text("service"), sa.Column("created_at", sa.Double))

MIGRATIONS: list[Callable[[sa.Connection], None]] = []
"""Step `i` takes format `i + 1` to the next."""


def migrate(connection: sa.Connection, steps: list[Callable[[sa.Connection], None]] = MIGRATIONS) -> str:
    """Create or upgrade the store, and return its id. The caller holds the write lock."""
    current = len(steps) + 1
    if not sa.inspect(connection).has_table(about.name):
        metadata.create_all(connection, checkfirst=False)
        connection.execute(about.insert().values(id=uuid.uuid4().hex, format=current))
    store_id, found = connection.execute(about.select()).one()
    if found > current:
        raise ConfigurationError(
            f"The store has format {found}, and this version reads formats up to {current}. Nothing was changed. "
            "Upgrade airflow-provider-openai-batch on this machine."
        )
    for step in steps[found - 1 :]:
        step(connection)
        connection.execute(about.update().values(format=about.c.format + 1))
    return str(store_id)
