from tests.support.bucket import bucket

__all__ = ["bucket"]
