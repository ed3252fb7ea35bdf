"""The artwork audit's statistics, figures and findings."""
