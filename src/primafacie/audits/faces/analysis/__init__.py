"""The face audit's statistics, figures and findings."""
