from primafacie.pipeline.publication import Publication

publication = Publication(study, analyses)


# Each figure as PNG and PDF, with a copy of its table.
for figure_group, group_figures in publication.figure_groups.items():

    rule:
        name:
            f"{figure_group}_figures"
        input:
            publication.get_paths("tables", [table_name for table_name, _ in group_figures], "csv"),
        output:
            **{
                suffix: publication.get_paths(
                    "figures", [figure.name for _, figure in group_figures], suffix
                )
                for suffix in ("png", "pdf", "csv")
            },
        log:
            LOGS / f"figures/{figure_group}.log",
        localrule: True
        conda:
            "../envs/analysis.yaml"
        params:
            figures=group_figures,
        script:
            "../scripts/figures.py"


rule latex_tables:
    """The main tables, ready for a manuscript."""
    input:
        publication.get_paths("tables", [spec.name for spec in publication.latex_tables], "csv"),
    output:
        publication.get_paths("tables", [spec.name for spec in publication.latex_tables], "tex"),
    log:
        LOGS / "latex_tables.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        specs=publication.latex_tables,
    script:
        "../scripts/latex_tables.py"


rule report:
    """Findings, figures, tables, exclusions and methods in one offline page."""
    input:
        *context.report_inputs,
        tables=publication.table_paths,
        figures=publication.figure_paths,
        galleries=publication.gallery_inputs,
    output:
        page=RESULTS / "report.html",
        captions=[file.caption_path for file in publication.captioned_files],
    log:
        LOGS / "report.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        chapters=publication.chapters,
        # A tuple, because Snakemake substitutes wildcards in the strings of a list.
        captions=tuple(file.caption for file in publication.captioned_files),
        fingerprint=publication.compute_report_fingerprint(),
    script:
        "../scripts/report.py"
