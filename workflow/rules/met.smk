from primafacie.audits.artworks.rules import ArtworkRules

artwork_rules = ArtworkRules(context)
MET = RESULTS / "met"


if study.met.source == "scores":

    include: "met_imported_scores.smk"

else:

    include: "met_scoring.smk"
