"""The Datasets page. Only `links`, `plugin` and `routes` need Airflow, so a report can do without it."""
