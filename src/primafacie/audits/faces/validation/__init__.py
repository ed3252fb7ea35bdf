"""Checks that an edit changed its cue and nothing else."""
