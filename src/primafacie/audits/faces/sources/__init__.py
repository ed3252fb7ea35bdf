"""Sources of face images."""
