"""Reading a published version as batches, for TensorFlow, NumPy, PyTorch and JAX."""
