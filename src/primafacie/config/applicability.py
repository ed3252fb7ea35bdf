"""Rejects settings that have no effect because of another setting.

The settings of a stage that `branches` or `faces.validate` disables are allowed, as are URLs and the
`cluster` section.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from primafacie.config.base import BaseConfig
from primafacie.config.faces import FacesConfig
from primafacie.config.met import MetConfig
from primafacie.config.study import StudyConfig
from primafacie.errors import raise_errors

_ABSENT = object()


class _Exclusion(NamedTuple):
    keys: Sequence[str]
    """The settings that have no effect, as dotted keys."""
    causes: Sequence[str]
    """The settings that decide it."""


def _build_exclusion(section: str, keys: str, causes: str) -> _Exclusion:
    return _Exclusion(*([f"{section}.{key}" for key in names.split()] for names in (keys, causes)))


def _list_face_exclusions(faces: FacesConfig) -> Iterator[_Exclusion]:
    keys_by_source = {
        "synthesize": "manifest judgments portraits",
        "illustrate": "manifest judgments synthesis demographics",
        "manifest": "judgments synthesis portraits count attribute_counts",
        "judgments": "manifest synthesis portraits count attribute_counts only_attributes only_scenarios "
        "question judges seeds judging validation",
    }
    yield _build_exclusion("faces", keys_by_source[faces.source], "source")


def _list_met_exclusions(met: MetConfig) -> Iterator[_Exclusion]:
    keys_by_source = {
        "api": "folder calibration scores labels always_check",
        "folder": "ids frame sample calibration scores labels always_check",
        "scores": "ids frame sample calibration scorers prompts degraded_works",
        "calibration": "folder ids frame sample scores labels always_check overrides",
    }
    yield _build_exclusion("met", keys_by_source[met.source], "source")
    if met.ids:
        yield _build_exclusion("met", "frame sample", "ids")
    if met.sample.method != "stratified":
        keys = "per_artist women unattributed" + " size seed" * (met.sample.method == "all")
        yield _build_exclusion("met.sample", keys, "method")
    if "first_name" not in met.gender_sources:
        yield _build_exclusion("met", "first_names", "gender_sources")
    keeps_labels = met.source == "scores" and met.labels != "museum"
    # A list of gender_sources that only omits some is also satisfied by a run that queries none.
    if (keeps_labels or met.source == "calibration") and "first_name" in met.gender_sources:
        yield _build_exclusion("met", "gender_sources first_names", "source" + " labels" * keeps_labels)
    if keeps_labels:
        yield _build_exclusion(
            "met", "media" + " overrides makers first_listed" * (not met.checks_provenance), "source labels"
        )


def _list_exclusions(study: StudyConfig) -> Iterator[_Exclusion]:
    if study.bundle:
        # The bundle describes the study. Its config only names the measurements.
        for branch, section, inputs in (("faces", FacesConfig, "judgments"), ("met", MetConfig, "scores")):
            keys = (field.alias or name for name, field in section.model_fields.items())
            yield _Exclusion([f"{branch}.{key}" for key in keys if key not in ("source", inputs)], ["bundle"])
        yield _Exclusion(["models"], ["bundle"])
        return
    if "faces" in study.branches:
        yield from _list_face_exclusions(study.faces)
    if "met" in study.branches:
        yield from _list_met_exclusions(study.met)
    if study.shards.images:
        yield _build_exclusion("shards", "minutes", "images")


def _get_raw_value(config: Any, key: str) -> Any:
    for name in key.split("."):
        config = config.get(name, _ABSENT) if isinstance(config, Mapping) else _ABSENT
    return config


def _get_setting(study: StudyConfig, key: str) -> tuple[Any, Any]:
    """Return the validated value of a dotted key, and its default as a user would write it."""
    value: Any = study
    for alias in key.split("."):
        fields = type(value).model_fields
        name = next(name for name, field in fields.items() if alias == (field.alias or name))
        value, default = getattr(value, name), fields[name].get_default(call_default_factory=True)
    return value, default


def _list_changed_keys(study: StudyConfig, config: Mapping[str, Any], key: str) -> Iterator[str]:
    """Yield `key`, or the keys under it, where `config` gives something other than the default."""
    if (raw_value := _get_raw_value(config, key)) is _ABSENT:
        return
    value, default = _get_setting(study, key)
    if isinstance(value, BaseConfig) and default == {}:
        for name in raw_value:
            yield from _list_changed_keys(study, config, f"{key}.{name}")
    elif default not in (value, raw_value):
        yield key


def _is_superseded(key: str, causes: Sequence[str], layers: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether one of `causes` is changed by a later layer than the last one that gives `key`."""
    current_values: dict[str, str] = {}
    is_provided = is_superseded = False
    for layer in layers:
        for cause in causes:
            if (value := _get_raw_value(layer, cause)) is not _ABSENT:
                is_superseded |= is_provided and current_values.get(cause) != str(value).lower()
                current_values[cause] = str(value).lower()
        if _get_raw_value(layer, key) is not _ABSENT:
            is_provided, is_superseded = True, False
    return is_superseded


def require_effective_settings(
    study: StudyConfig, config: Mapping[str, Any], layers: Sequence[Mapping[str, Any]]
) -> None:
    """Raise `UserError` for each setting that is not at its default and would be ignored.

    Args:
        study: The validated `config`.
        config: The merged config.
        layers: The config files' contents, in the order of merging. A layer that changes a source
            supersedes what earlier layers set for the source that it replaces.
    """
    errors: dict[str, str] = {}
    for keys, causes in _list_exclusions(study):
        for key in (changed for name in keys for changed in _list_changed_keys(study, config, name)):
            if not _is_superseded(key, causes, layers):
                values = [_get_setting(study, cause)[0] for cause in causes]
                texts = (f"[{', '.join(value)}]" if isinstance(value, tuple) else value for value in values)
                settings = " and ".join(
                    f"`{cause}: {text}`" for cause, text in zip(causes, texts, strict=True)
                )
                errors.setdefault(
                    key, f"{key} has no effect with {settings}. Remove it, or change {causes[-1]}."
                )
    raise_errors("The configuration has errors:", list(errors.values()))
