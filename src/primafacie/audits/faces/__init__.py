"""The face audit: how one cue shifts social judgments."""
