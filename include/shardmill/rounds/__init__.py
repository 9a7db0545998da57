"""What the stages of a build share: dealing work to workers, and reading and proving what they report."""
