"""The parts of the step `convert`."""
