"""Location of the third-party data that tests and benchmarks read. See docs/development.md."""

import os
from pathlib import Path

DIRECTORY = Path(
    os.environ.get("PRIMAFACIE_TEST_DATA", Path(__file__).parents[2] / "../shared/data")
).resolve()
MISSING_MESSAGE = f"no reference data at {DIRECTORY}; set PRIMAFACIE_TEST_DATA"
