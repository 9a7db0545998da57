"""Statistics of rows, and the quality gates that judge them. Only `collect` loads kernels."""
