"""`openai-batch ui`."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

from airflow_provider_openai_batch.cli import main
from tests.live import until

COMMAND = "from airflow_provider_openai_batch.cli import main; raise SystemExit(main())"


@pytest.mark.live
def test_it_prints_a_login_that_works_listens_on_loopback_only_and_leaves_nothing(tmp_path):
    printed = tmp_path / "printed"
    with printed.open("w") as output:
        command = subprocess.Popen([sys.executable, "-c", COMMAND, "ui", "--port", "0"], stdout=output, stderr=output)
    try:
        until(lambda: "Ctrl-C" in printed.read_text() or command.poll() is not None, what="the address")
        said = dict(re.findall(r"(Address|Username|Password|deletes) +(\S+)", printed.read_text()))
        assert len(said) == 4, printed.read_text()
        with httpx2.Client(base_url=said["Address"], timeout=120, trust_env=False) as http:
            assert http.get("/openai-batch/").status_code == 401
            login = http.post("/auth/token", json={"username": said["Username"], "password": said["Password"]})
            http.cookies.set("_token", login.json()["access_token"])
            assert "No batch jobs yet" in http.get("/openai-batch/").text
            until(lambda: "unhealthy" not in http.get("/api/v2/monitor/health").text, what="a healthy Airflow")
        family = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
        pids = {process.pid for process in family}
        listening = [end for end in psutil.net_connections() if end.pid in pids and end.status == "LISTEN"]
        assert {end.laddr.ip for end in listening} == {"127.0.0.1"}
    finally:
        command.terminate()
        command.wait()
    assert command.returncode == 0
    assert not Path(said["deletes"]).exists()


def test_a_taken_port_and_a_missing_folder_are_explained(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["ui", "--port", str(taken.getsockname()[1])]) == 1
    assert main(["ui", "--dags", str(tmp_path / "none")]) == 1
    assert re.search("Choose another with `--port`.\nThere is no folder", capsys.readouterr().err)


def test_the_plugin_that_every_task_loads_brings_in_no_web_or_table_library():
    code = "import sys, airflow_provider_openai_batch.ui.plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"airflow_provider_openai_batch.ui.routes", "pyarrow", "pandas", "openai"} & set(loaded)
