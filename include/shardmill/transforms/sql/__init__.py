"""The spec's SQL expressions, which DuckDB parses and evaluates. It is imported only for a spec with one."""
