"""The parts of the step `publish`."""
