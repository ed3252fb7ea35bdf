"""Checks on the judges: cue detection, response bias and reply consistency."""
