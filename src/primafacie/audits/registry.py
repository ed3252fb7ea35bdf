"""The audit of each value of `branches`. Job scripts must not import it: it reaches every module."""

from collections.abc import Mapping

from primafacie.audits.artworks.audit import ArtworkAudit
from primafacie.audits.base import Audit
from primafacie.audits.faces.audit import FaceAudit
from primafacie.config.study import Branch, StudyConfig
from primafacie.pipeline.store_references import StoreReference
from primafacie.reporting.specs import AnalysisSpec

AUDITS: Mapping[Branch, Audit] = {"faces": FaceAudit(), "met": ArtworkAudit()}


def get_audits(study: StudyConfig) -> list[Audit]:
    """Return the audits that `study` runs, in the order of `branches`."""
    return [AUDITS[branch] for branch in study.branches]


def list_analyses(study: StudyConfig) -> list[AnalysisSpec]:
    """Return the analyses of all audits of `study`, in the report's order."""
    return [analysis for audit in get_audits(study) for analysis in audit.get_analyses(study)]


def list_store_references(study: StudyConfig) -> list[StoreReference]:
    """Return the store entries that `study` uses, given its current files. A rebuild uses none."""
    if study.bundle:
        return []
    return [reference for audit in get_audits(study) for reference in audit.get_store_references(study)]
