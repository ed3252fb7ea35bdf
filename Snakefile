from snakemake.utils import min_version

from primafacie.audits.registry import get_audits
from primafacie.audits.registry import list_analyses
from primafacie.pipeline.snakemake_internals.hooks import track_outputs
from primafacie.pipeline.snakemake_internals.rules import has_finished_job

min_version("9.27")

if Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


include: "workflow/rules/common.smk"
include: "workflow/rules/models.smk"


track_outputs(workflow, context)
audits, analyses = get_audits(study), list_analyses(study)


if study.bundle:

    include: "workflow/rules/from_bundle.smk"


for rule_file in [name for audit in audits for name in audit.get_rule_files(study)]:

    include: f"workflow/rules/{rule_file}"


include: "workflow/rules/analysis.smk"
include: "workflow/rules/publication.smk"
include: "workflow/rules/bundle.smk"


rule all:
    default_target: True
    input:
        rules.report.output.page,
        rules.latex_tables.output,
        # For `snakemake --report`
        [
            report(file.path, str(file.caption_path.absolute()), file.category, file.subcategory)
            for file in publication.captioned_files
        ],


onsuccess:
    if has_finished_job(workflow, rules.report):
        print(f"The report is at {rules.report.output.page}")


onerror:
    if Path(rules.report.output.page).exists():
        print(f"This run is incomplete. {rules.report.output.page} is from an earlier one.")
