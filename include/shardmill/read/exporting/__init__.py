"""Writing a version's rows as ordinary files, in one folder per split, for programs without shardmill."""
