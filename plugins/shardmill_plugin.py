"""Adds the Datasets page to Airflow's UI."""

from shardmill.web.plugin import ShardmillPlugin

__all__ = ["ShardmillPlugin"]
