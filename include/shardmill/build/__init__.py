"""The steps of a build. Each goes from stored documents to stored documents, and `stages` puts them in order.

The command line and the DAGs call the same functions. Any step may be killed and run again, or run
twice at once.
"""
