from pathlib import Path

from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.audits.faces.validation.contact_sheets import write_pilot_report
from primafacie.pipeline.job import run_job

with run_job(snakemake) as study:
    assessment = create_image_source(study).assessment
    write_pilot_report(
        assessment.pilot_attempts,
        assessment.stopped_attributes,
        Path(snakemake.output[0]),
        study.get_caveats("faces"),
    )
