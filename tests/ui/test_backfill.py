"""The backfill DAG in a whole Airflow, as `openai-batch ui` starts it, but under a URL prefix."""

import csv
import re
import shutil
from importlib.metadata import version
from urllib.parse import urlencode

import pandas as pd
import pytest
from packaging.version import Version

from airflow_provider_openai_batch import standalone
from airflow_provider_openai_batch.cli import ui
from airflow_provider_openai_batch.emulator import Emulator
from tests.live import Airflow, until
from tests.ui.fab_site import PREFIX, text_of, token_in

pytestmark = [pytest.mark.live, pytest.mark.xdist_group("ui-backfill")]

DAG, PASSWORD = "backfill_labels", "a-test-password"
AIRFLOW_V_3_4_PLUS = Version(version("apache-airflow")).release >= (3, 4)
WAITING = ("awaiting_input", "deferred")


@pytest.fixture(scope="module")
def served():
    with Emulator().serve() as emulator:
        yield emulator


@pytest.fixture
def emulator(served):
    yield served
    served.clear_faults()
    served.release()


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, served):
    home = tmp_path_factory.mktemp("backfill")
    shutil.copytree(standalone.example_dags() / "data", home / "dags" / "data")
    shutil.copy(standalone.example_dags() / f"{DAG}.py", home / "dags")
    env = ui.environment(home, home / "dags", served.base_url, PASSWORD)
    env["AIRFLOW__API__BASE_URL"] += f"{PREFIX}/"
    env["AIRFLOW__OPENAI_BATCH__POLL_INTERVAL"] = "0.3"
    env["AIRFLOW_CONN_OPENAI_DEFAULT"] = env["AIRFLOW_CONN_OPENAI_DEFAULT"].replace(f": {ui.CAP}", ": 100000")
    with standalone.serving(env):
        airflow = Airflow(env, {"username": "admin", "password": PASSWORD})
        airflow.sign_in()
        until(lambda: airflow.http.get(f"/api/v2/dags/{DAG}").is_success, what="the DAG")
        yield airflow


def tab(run):
    return run.airflow.http.get("/openai-batch/?" + urlencode({"dag_id": DAG, "run_id": run.run_id}))


def press(run, action):
    page = until(lambda: f'id="{action}"' in (reply := tab(run)).text and reply, what=f"a button to {action}")
    path = re.search(f'action="{PREFIX}([^"]*/{action})"', page.text)[1]
    reply = run.airflow.http.post(path, data={"token": token_in(page)})
    assert reply.status_code == 303, reply.text.partition("<main>")[2]


def question(run):
    run.reaches("label.approve", *WAITING)
    return run.airflow.call("GET", f"{run.path}/taskInstances/label.approve/-1/hitlDetails")


def answer(run, option):
    run.airflow.call("PATCH", f"{run.path}/taskInstances/label.approve/-1/hitlDetails", chosen_options=[option])


def sent(emulator, instructions):
    return [body for body in emulator.requests.values() if body["messages"][0]["content"] == instructions]


def test_an_analyst_fills_in_the_form_approves_watches_and_downloads(airflow, emulator, page):
    from playwright.sync_api import expect

    typed, labels = 'Sort {{ 6*7 }} {% raw %} {body} <b>"as is"</b>', ["glad", "{{ cross }}", "<i>other</i>"]
    page.goto(airflow.env["AIRFLOW__API__BASE_URL"])
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Batch jobs").wait_for()
    page.goto(f"{airflow.env['AIRFLOW__API__BASE_URL']}dags/{DAG}")
    page.get_by_test_id("trigger-dag-button").click()
    page.locator("#element_last_day").fill("2026-03-25")
    page.locator("#element_instructions").fill(typed)
    page.locator("#element_labels").fill("\n".join(labels))
    page.wait_for_timeout(1000)  # The form takes in its fields after a pause.
    emulator.hold(after_rows=20)
    page.get_by_role("dialog").get_by_role("button", name="Trigger", exact=True).click()

    page.locator("a[href$='plugin/openai-batch-run']").click()
    job = page.frame_locator("iframe")
    job.get_by_role("link", name="Approve or reject").click()
    expect(page.get_by_text("Send 50 requests, for about $").first).to_be_visible()
    assert sent(emulator, typed) == []
    page.get_by_role("button", name="Approve", exact=True).click()

    page.goto(f"{airflow.env['AIRFLOW__API__BASE_URL']}dags")
    page.get_by_role("link", name="Batch jobs").click()
    job.get_by_role("link", name=f"{DAG} / label").first.click()
    expect(job.locator(".facts")).to_contain_text("20 of 50")
    emulator.release()
    expect(job.locator(".badge")).to_have_text("Done")
    expect(job.locator("#labels")).to_contain_text("<i>other</i>")
    with page.expect_download() as download:
        job.get_by_role("link", name="Download results").click()

    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["review_id"] for row in rows] == [f"R{number:03}" for number in range(1, 51)]
    assert {row["label"] for row in rows} == set(labels)
    assert len(sent(emulator, typed)) == 50 and emulator.bill.paid_twice == []
    [output] = airflow.home.glob("openai_batch/examples/backfill/run-manual__*.parquet")
    assert pd.read_parquet(output)["label"].tolist() == [row["label"] for row in rows]


def test_a_run_that_sends_nothing_says_why_on_its_tab(airflow, emulator):
    forms = {
        "did you mean 'body'": {"row_text": "{bdy}"},
        "over max_cost of $0.001": {"cost_limit": 0.001},
        "names no file or folder below": {"data_set": "../../passwords.json"},
        "Rows 60 60 to send": {"dry_run": True},
    }
    runs = {why: airflow.trigger(DAG, instructions="unsent", **form) for why, form in forms.items()}
    for why, run in runs.items():
        run.ends("success" if "dry_run" in forms[why] else "failed")
        assert why in text_of(tab(run))
    assert '"content": "unsent"' in text_of(tab(run))
    assert sent(emulator, "unsent") == []


def test_a_rejected_plan_sends_nothing_and_a_changed_one_is_asked_about_anew(airflow, emulator):
    source = shutil.copy(airflow.home / "dags/data/reviews.csv", airflow.home / "dags/data/changing.csv")
    run = airflow.trigger(DAG, "approval", data_set="changing.csv", instructions="approval")
    asked = question(run)
    assert asked["subject"].startswith("Send 60 requests, for about $0.00")
    assert all(part in asked["body"] for part in ("Rows      60", "Hours ", "Does what I need"))
    answer(run, "Reject")
    run.ends()
    assert "The plan was rejected" in text_of(tab(run))
    assert sent(emulator, "approval") == []

    run.clear("label.approve")
    question(run)
    assert "Needs approval" in text_of(tab(run))
    emulator.hold()
    answer(run, "Approve")
    run.reaches("label.wait", "deferred")
    assert len(sent(emulator, "approval")) == 60

    run.clear()
    run.reaches("label.approve", "success")

    pd.read_csv(airflow.home / "dags/data/reviews.csv").assign(subject="Changed").to_csv(source, index=False)
    run.clear()
    assert ("Changed" if AIRFLOW_V_3_4_PLUS else "the job's page") in question(run)["body"]
    assert re.search(r"Needs approval .* Likely cost \$0.00.* first request .*Changed", text_of(tab(run)))
    airflow.call("PATCH", f"{run.path}/taskInstances/label.approve", new_state="success")
    run.ends("failed")
    assert not [body for body in sent(emulator, "approval") if "Changed" in body["messages"][1]["content"]]


def test_a_small_plan_asks_nobody_and_the_buttons_resume_cancel_and_retry_it(airflow, emulator):
    emulator.fail_call("files.create", 401, code="invalid_api_key")
    run = airflow.trigger(DAG, "buttons", instructions="buttons", last_day="2026-03-05", sample_size=10)
    run.ends("failed")
    assert run.states()["label.approve"] == "success"
    assert re.search("Stuck .* 401", text_of(tab(run)))
    link = airflow.call("GET", f"{run.path}/taskInstances/label.submit/links")["extra_links"]["Batch job"]
    assert "Stuck" in text_of(airflow.http.get(link))

    emulator.hold(after_rows=4)
    press(run, "retry")
    until(lambda: "4 of 10" in text_of(tab(run)), what="progress")
    press(run, "cancel")
    assert emulator.batches[-1].status in ("cancelling", "cancelled")
    run.ends("failed")
    assert "admin cancelled the job" in text_of(tab(run))
    assert airflow.call("GET", "eventLogs?event=cancel_batch_job")["event_logs"][0]["owner"] == "admin"

    emulator.release()
    emulator.fail_rows(500, "Kind and quick", times=3)
    press(run, "retry")
    run.ends()
    assert "Rows answered 9 of 10" in text_of(tab(run))

    press(run, "retry")
    run.ends()
    assert "Rows answered 10 of 10" in text_of(tab(run)) and 'id="retry"' not in tab(run).text
    assert pd.read_parquet(airflow.home / "openai_batch/examples/backfill/run-buttons.parquet")["label"].notna().all()
    assert emulator.bill.paid_twice == []
