"""`history`: each row gets counts, sums and lists of the earlier rows of its key."""
