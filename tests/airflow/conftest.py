import asyncio
import os
import shutil
import textwrap
import uuid
from pathlib import Path

import pytest

PRELUDE = """\
from airflow.sdk import DAG, Asset, BaseNotifier, Param, task, task_group
from airflow_provider_openai_batch import *
from airflow_provider_openai_batch.operators import *
from airflow_provider_openai_batch.sensors import BatchStatusSensor
from airflow_provider_openai_batch.task_group import OpenAIBatchTaskGroup

ASK = Chat(model="gpt-4o-mini", prompt="{text}", max_output_tokens=40)
"""


class Ran:
    """A finished `dag.test()`."""

    def __init__(self, dag, failures, **arguments):
        self.dag, self.failures = dag, failures
        self.run = dag.test(**arguments)
        self.tasks = {task.task_id: task for task in self.run.get_task_instances()}
        self.states = {name: task.state for name, task in self.tasks.items()}

    def succeeded(self):
        assert self.run.state == "success", (self.states, self.failures)
        return self

    def xcom(self, task_id, key="return_value"):
        from airflow.models.xcom import XComModel
        from airflow.utils.session import create_session

        with create_session() as session:
            query = XComModel.get_many(run_id=self.run.run_id, dag_ids=self.dag.dag_id, task_ids=task_id, key=key)
            values = [XComModel.deserialize_value(row) for row in session.scalars(query)]
        return values[0] if len(values) == 1 else values


@pytest.fixture(scope="session")
def dags_folder():
    from airflow import settings
    from airflow.utils import db

    db.initdb()
    folder = Path(os.environ["AIRFLOW_HOME"]) / "dags"
    shutil.copytree(Path(__file__).parents[2] / "dags" / "data", folder / "data", dirs_exist_ok=True)
    yield folder
    asyncio.run(settings.async_engine.dispose())  # Airflow's own exit handler fails at this, loudly.


@pytest.fixture
def emulator(openai_batch_emulator):
    return openai_batch_emulator


@pytest.fixture
def run_file(dags_folder, emulator):
    """Runs the `dag` of a file's text in this process, deferrals included."""
    from airflow.listeners import hookimpl
    from airflow.sdk.listener import get_listener_manager

    class Listener:
        """Airflow 3.2's `dag.test()` gives callbacks no exception."""

        def __init__(self):
            self.failures = {}

        @hookimpl
        def on_task_instance_failed(self, task_instance, error):
            self.failures[task_instance.task_id] = error

    listeners = get_listener_manager()

    def run(text, **arguments):
        path, listener = dags_folder / f"dag_{uuid.uuid4().hex}.py", Listener()
        path.write_text(text)
        listeners.add_listener(listener)
        try:
            names = {"__file__": str(path), "__name__": __name__}
            exec(compile(text, path, "exec"), names)
            return Ran(names["dag"], listener.failures, **arguments)
        finally:
            listeners.pm.unregister(listener)
            path.unlink()

    return run


@pytest.fixture
def run_dag(run_file, tmp_path):
    """Runs a DAG with that body, in which `TMP` is the test's folder."""

    def run(body, dag_arguments="", **arguments):
        opening = f"TMP = {str(tmp_path)!r}\nwith DAG('dag_{uuid.uuid4().hex[:8]}', {dag_arguments}) as dag:\n"
        return run_file(PRELUDE + opening + textwrap.indent(textwrap.dedent(body), "    "), **arguments)

    return run
