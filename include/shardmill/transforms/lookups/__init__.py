"""`lookups`: columns that rows get from other tables, by key and as of a time."""
