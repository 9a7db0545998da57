"""A dataset's folder: its versions, and the documents around them."""
