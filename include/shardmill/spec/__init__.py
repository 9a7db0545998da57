"""The spec's settings. Each field says what it affects: values, storage, reading or operation. No I/O."""
