"""The parts of the step `plan`."""
