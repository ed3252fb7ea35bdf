"""Locations of the installed package, the workflow and its resources."""

from pathlib import Path

PACKAGE = Path(__file__).parent
# In a wheel the workflow is inside the package; in a checkout it is next to src/.
PROJECT = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]
RESOURCES = PROJECT / "resources"
