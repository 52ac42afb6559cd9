"""`openai-batch ui`."""

from __future__ import annotations

import json
import secrets
import signal
import subprocess
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2

from airflow_provider_openai_batch import standalone
from airflow_provider_openai_batch.emulator import Emulator
from airflow_provider_openai_batch.errors import ConfigurationError

CAP = 2500
"""Small, so that the sample data takes several turns."""
MODELS = ("gpt-5.4-mini", "gpt-5.4-nano", "gpt-4.1-mini")
START_SECONDS = 300
# `airflow standalone` would also serve logs, on every interface. Here they are read from the disk.
COMPONENTS = (["api-server"], ["scheduler", "--skip-serve-logs"], ["triggerer", "--skip-serve-logs"], ["dag-processor"])

Processes = dict[Path, subprocess.Popen[bytes]]
"""By their logs."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dags", type=Path, metavar="FOLDER", help="the DAGs to load (default: the examples)")
    parser.add_argument("--port", type=int, default=8080, help="0 takes a free one (default: %(default)s)")


def run(args: Namespace) -> int:
    """Serve until interrupted or terminated. Everything is deleted then."""
    dags = (args.dags or standalone.example_dags()).resolve()
    if not dags.is_dir():
        raise ConfigurationError(f"There is no folder {dags}. Give `--dags` the one that holds your DAG files.")
    try:
        port = standalone.free_port(args.port)
    except (OSError, OverflowError) as error:
        raise ConfigurationError(f"Port {args.port} can't be used: {error}. Choose another with `--port`.") from None
    emulator = Emulator(enqueued_token_limit=CAP, validate_seconds=1, run_seconds=10, error_rate=0.04)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    print("Starting Airflow and the emulator.", flush=True)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="openai-batch-ui-") as home, emulator.serve():
        password = secrets.token_urlsafe(9)
        env = environment(Path(home), dags, emulator.base_url, password, port)
        with serving(env) as processes:
            print(
                f"\n  Address   {env['AIRFLOW__API__BASE_URL']}\n  Username  admin\n  Password  {password}\n\n"
                "Trigger the DAG backfill_labels, and follow it under Batch jobs. The answers are emulated, and free.\n"
                f"Ctrl-C stops Airflow, and deletes {home} with all that it holds.",
                flush=True,
            )
            while True:
                _refuse_ended(processes)
                time.sleep(1)
    return 0


def environment(home: Path, dags: Path, base_url: str, password: str, port: int | None = None) -> dict[str, str]:
    """Of a throwaway Airflow whose one user is `admin`."""
    (home / "passwords.json").write_text(json.dumps({"admin": password}))
    env = standalone.environment(home, dags, base_url, port)
    caps = {"extra": {"enqueued_token_limits": dict.fromkeys(MODELS, CAP)}}
    return env | {
        "AIRFLOW_CONN_OPENAI_DEFAULT": json.dumps(json.loads(env["AIRFLOW_CONN_OPENAI_DEFAULT"]) | caps),
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "AIRFLOW__OPENAI_BATCH__POLL_INTERVAL": "1",
    }


@contextmanager
def serving(env: Mapping[str, str], components: Sequence[list[str]] = COMPONENTS) -> Iterator[Processes]:
    """Airflow, from the moment that its API server answers."""
    home = Path(env["AIRFLOW_HOME"])
    with standalone.running(["db", "migrate"], env, home / "migrate.log") as migration:
        if migration.wait():
            raise _failure(home / "migrate.log")
    with ExitStack() as stack:
        logs = {home / f"{command[0]}.log": command for command in components}
        processes = {log: stack.enter_context(standalone.running(command, env, log)) for log, command in logs.items()}
        deadline = time.monotonic() + START_SECONDS
        while not _answers(f"{env['AIRFLOW__API__BASE_URL'].rstrip('/')}/api/v2/version"):
            _refuse_ended(processes)
            if time.monotonic() > deadline:
                raise _failure(home / "api-server.log")
            time.sleep(0.3)
        try:
            yield processes
        finally:
            for process in processes.values():  # All at once, since each takes seconds to end.
                process.terminate()


def _answers(url: str) -> bool:
    try:
        return httpx2.get(url, trust_env=False).is_success
    except httpx2.TransportError:
        return False


def _refuse_ended(processes: Processes) -> None:
    for log, process in processes.items():
        if process.poll() is not None:
            raise _failure(log)


def _failure(log: Path) -> ConfigurationError:
    lines = "\n".join(log.read_text(errors="replace").splitlines()[-30:])
    return ConfigurationError(f"Airflow's {log.stem} failed. Its log ends:\n{lines}")
