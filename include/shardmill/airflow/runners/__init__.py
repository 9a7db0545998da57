"""Where a round's workers run: in the task itself, or as a job on another service."""
