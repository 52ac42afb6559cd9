"""The benchmark's own parts still fit the package. Nothing is timed, and no peer is installed."""

import pandas as pd
import pytest

from airflow_provider_openai_batch.emulator.server import serving
from benchmarks.case import Case, Job
from benchmarks.contestants import ours, whole
from benchmarks.inputs import write_source
from benchmarks.replay import SAMPLE, Replay


@pytest.mark.parametrize("contestant", [ours, whole])
def test_a_job_larger_than_its_sample_is_answered_by_the_stand_in(tmp_path, contestant):
    case, replay = Case("ours", SAMPLE + 50, "short"), Replay()
    write_source(tmp_path / "in.parquet", case.text, case.rows)
    with serving(replay, "127.0.0.1", 0) as origin:
        list(contestant.steps(Job(case, tmp_path / "in.parquet", tmp_path, f"{origin}/v1")))
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert table["id"].tolist() == list(range(case.rows))
    assert table["team"].notna().all()
    assert replay.files == {}
