"""Running a round: one worker and its heartbeat, local processes, and the watch for stalls."""
