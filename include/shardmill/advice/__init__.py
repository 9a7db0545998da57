"""Settings to propose to the owner of a source. Each is tried on the source's samples first."""
