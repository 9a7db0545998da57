"""The steps as Airflow tasks, and a DAG for each spec. Nothing heavy is imported until a task runs.

DAG files use `datasets.dataset_dags`, `convert.convert_dag`, `maintenance.maintenance_dag` and `assets`.
"""
