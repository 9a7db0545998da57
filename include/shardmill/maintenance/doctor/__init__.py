"""The doctor, which tries a spec's access and one worker before any build does."""
