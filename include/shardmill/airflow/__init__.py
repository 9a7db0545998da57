"""The steps as Airflow tasks, and a DAG for each spec. Nothing heavy is imported until a task runs."""
