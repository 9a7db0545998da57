"""Looking after a dataset: verify, repair, compact, remove, discard and gc, and what needs a person."""
