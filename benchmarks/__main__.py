"""Runs the named benchmarks, or all that need no GPU. Each prints its methods side by side."""

import importlib
import os
import sys
from pathlib import Path

# An entry missing from a simulated store must not cause a request to the Met or Wikidata.
os.environ["PRIMAFACIE_OFFLINE"] = "1"
cpu_benchmarks = [path.stem for path in sorted(Path(__file__).parent.glob("[!_]*.py")) if path.stem != "gpu"]

for name in sys.argv[1:] or cpu_benchmarks:
    print(f"\n== {name} ==")
    importlib.import_module(f"benchmarks.{name}").main()
