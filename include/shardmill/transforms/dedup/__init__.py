"""`unique`: keeping only the first row of each key."""
