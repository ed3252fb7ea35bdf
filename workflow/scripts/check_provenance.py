from primafacie.audits.artworks.provenance import check_provenance
from primafacie.audits.artworks.sources.score_tables import ImportedScores
from primafacie.pipeline.job import run_job
from primafacie.tables.writer import add_caveats

with run_job(snakemake) as study:
    imported = ImportedScores(study)
    add_caveats(check_provenance(study, imported), imported.caveats).write_parquet(
        snakemake.output.mismatches
    )
