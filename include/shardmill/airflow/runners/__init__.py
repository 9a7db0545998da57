"""Where a round's workers run: in the task itself, or as a job on another service.

`table.RUNNERS` has an operator for each `runner.kind`. To add a runner, add its settings to
`spec/runners.py`, implement `jobs.Jobs` for its service, and list a `JobOperator` for it in the table.
"""
