"""Run Snakemake's command line, and write its `JOB_INFO` logger events to a JSON Lines file.

Usage: `python -m primafacie.cli.job_events OUTPUT_PATH SNAKEMAKE_ARGUMENTS...`. The command line is used
because, unlike Snakemake's Python API, it applies the user's profiles.
"""

import json
import logging
import sys
from pathlib import Path

from snakemake.cli import main as run_snakemake
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent


def main() -> None:
    """Write each job's rule name, message and resources, then exit with Snakemake's status."""
    with Path(sys.argv.pop(1)).open("w") as output:

        def write_event(record: logging.LogRecord) -> bool:
            fields = vars(record)
            if fields.get("event") == LogEvent.JOB_INFO:
                event = {
                    "rule": fields["rule_name"],
                    "message": fields["rule_msg"],
                    "resources": dict(fields["resources"].items()),
                }
                print(json.dumps(event, default=str), file=output)
            return True

        # A filter, because Snakemake removes all of the logger's handlers when it starts.
        logger.addFilter(write_event)
        run_snakemake()


if __name__ == "__main__":
    main()
