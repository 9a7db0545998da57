"""`vocabulary` and `hash`: storing values as ids."""
