"""Maps the wildcards of the face audit's rules to paths, parameters and resources."""
