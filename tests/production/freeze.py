"""Keep a half-finished job as this version stores it: `python -m tests.production.freeze`, once for each release."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from airflow_provider_openai_batch import Chat, __version__
from airflow_provider_openai_batch.core.store.database import open_store
from airflow_provider_openai_batch.triggers import BatchStatusTrigger
from tests.world import Crash, World, tickets

FROZEN = Path(__file__).with_name("frozen")
REQUEST = {
    "model": "gpt-4o-mini",
    "instructions": "Route the ticket.",
    "prompt": "{text}",
    "max_output_tokens": 40,
    "answer": {"type": "object", "properties": {"team": {"type": "string"}}, "required": ["team"]},
}
OPTIONS = {"key": "id", "max_requests_per_shard": 3, "max_batches_in_flight": 2, "reuse_answers": True, "max_cost": 1}


def freeze(scratch, into):
    """One shard is collected with a row to retry, one is in flight, one lost its create's reply, and one is unsent."""
    run_seconds, rows = iter([100, 9000, 9000]), tickets(12)
    world = World(scratch, run_seconds=lambda requests, rng: next(run_seconds))
    emulator = world.emulator
    emulator.fail_rows(500, "#1#")
    world.crash_at("batches.create", skip=2)
    with suppress(Crash):
        world.run(rows, request=Chat(**REQUEST), **OPTIONS)

    shutil.copytree(scratch / "workspace", into / "workspace")
    with closing(sqlite3.connect(scratch / "store.db")) as store:
        dump = "\n".join(store.iterdump()).replace(str(scratch / "workspace"), "@WORKSPACE@")
    (into / "store.sql").write_text(dump.replace(emulator.base_url, "@SERVICE@") + "\n")

    files = {file.id: file for file in emulator.files}
    running = [
        {"id": batch.id, "metadata": batch.metadata, "file_id": file.id, "name": file.filename}
        | {"lines": file.content.decode()}
        for batch in emulator.batches
        if batch.ended_at is None and (file := files[batch.input_file_id])
    ]
    paid = [emulator.requests[entry.custom_id] for entry in emulator.bill.entries]
    job = {"job_id": world.job().id, "store": open_store(world.store_url).id}
    outside = {
        "trigger": BatchStatusTrigger(job=job, stage="submit", poll_interval=0.05).serialize(),
        "rows": rows.to_dict("list"),
        "request": REQUEST,
        "options": OPTIONS,
        "answered": {body["messages"][-1]["content"]: json.loads(emulator.answer_to(body)) for body in paid},
        "batches": running,
    }
    (into / "outside.json").write_text(json.dumps(outside, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        freeze(Path(folder), FROZEN / __version__)
