"""CSV uploads of any size to versioned, proven TFRecord datasets."""

__version__ = "0.1.0"
