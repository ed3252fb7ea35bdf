"""The artwork audit: how models value works by their artist's gender."""
