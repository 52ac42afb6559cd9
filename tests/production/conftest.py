from tests.airflow.conftest import dags_folder, emulator, run_dag, run_file  # noqa: F401
