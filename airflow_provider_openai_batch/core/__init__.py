"""The job itself. Nothing in here knows Airflow."""
