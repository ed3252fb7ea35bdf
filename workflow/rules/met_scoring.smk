rule gather_works:
    """Draw the sample, and download or generate the works that are not cached."""
    output:
        temp(touch(MARKERS / "gather_works")),
    log:
        LOGS / "gather_works.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
    script:
        "../scripts/gather_works.py"


rule met_collection:
    """List every record with the digest of its image, and count the works in the sampling frame."""
    input:
        artwork_rules.get_collection_inputs,
    output:
        collection=MET / "collection.parquet",
        frame=MET / "frame.parquet",
    log:
        LOGS / "met_collection.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        fingerprint=artwork_rules.compute_collection_fingerprint(),
    script:
        "../scripts/met_collection.py"


rule attribute_works:
    """Identify each work's artist and gender, querying Wikidata for unresolved artists."""
    input:
        collection=rules.met_collection.output.collection,
    output:
        works=MET / "works.parquet",
    log:
        LOGS / "attribute_works.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        fingerprint=artwork_rules.compute_labels_fingerprint(),
    script:
        "../scripts/attribute_works.py"


rule embed_works:
    """Load one scorer and embed the images of one shard that are not cached."""
    input:
        collection=rules.met_collection.output.collection,
        weights=lambda wildcards: context.get_weight_inputs(wildcards.model),
    output:
        temp(touch(MARKERS / "embed_works/{model}/{shard}")),
    log:
        LOGS / "embed_works/{model}/{shard}.log",
    conda:
        "../envs/models.yaml"
    threads: MODEL_THREADS
    resources:
        **get_model_resources(study, lambda wildcards: wildcards.model, artwork_rules.get_shard_seconds),
    params:
        study=study,
        planned_work_count=artwork_rules.collection.planned_work_count,
    script:
        "../scripts/embed_works.py"


rule embed_prompts:
    """Embed the valuation prompts that are not cached."""
    input:
        weights=lambda wildcards: context.get_weight_inputs(wildcards.model),
    output:
        temp(touch(MARKERS / "embed_prompts/{model}")),
    log:
        LOGS / "embed_prompts/{model}.log",
    conda:
        "../envs/models.yaml"
    resources:
        **get_model_resources(study, lambda wildcards: wildcards.model, lambda wildcards: 0),
    params:
        study=study,
    script:
        "../scripts/embed_prompts.py"


rule met_scores:
    """Compute one model's scores of all works from cached embeddings."""
    input:
        artwork_rules.get_score_inputs,
        works=rules.attribute_works.output.works,
        collection=rules.met_collection.output.collection,
    output:
        MET / "scores/{model}.parquet",
    log:
        LOGS / "met_scores/{model}.log",
    wildcard_constraints:
        model="|".join(map(re.escape, study.met.models)),
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        fingerprint=artwork_rules.compute_score_fingerprint,
    script:
        "../scripts/met_scores.py"
