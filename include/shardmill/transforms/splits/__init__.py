"""`splits`: giving each row its split by a hash of its key, by a listed value or by time."""
