"""The reviewer's bundle: the measurements and settings behind every table, with no images."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from primafacie.config.credentials import remove_secrets
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.pipeline.archives import compute_member_sha256, read_metadata, require_bounded_size
from primafacie.pipeline.bundle_validation import parse_record

FORMAT = 1
JUDGMENTS = "faces/judgments.parquet"
CONFIG, RECORD, CHECKSUMS = "config.yaml", "study.json", "SHA256SUMS"
# A reviewer needs none of these settings, and they describe the author's machines.
_PRIVATE_SETTINGS: Any = {
    "results_dir": True,
    "store_dir": True,
    "cluster": True,
    "network": True,
    "bundle": True,
}
_WITHHELD_URL = "https://withheld.invalid"
# These two apply to every catalogue entry that has the key, whatever its backend.
_WITHHELD_MODEL_SETTINGS = {"url": _WITHHELD_URL, "options": {}}
_LIBRARY_OPTION_KEYS = ("vllm", "processor")
_PRIVATE_COLUMNS = ("path", "from_path", "reply")
# Any other file could be taken for a Snakemake profile, a config, a Python module or a finished result.
_MEASUREMENT_NAME = re.compile(r"((faces|met)/(\w+/)*)?\w[\w.-]*\.parquet")


def _compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _strip_directories(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strip_directories(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strip_directories, value))
    return value.name if isinstance(value, Path) else value


def _build_public_settings(study: StudyConfig) -> dict[str, Any]:
    # An address may hold a password or a token.
    settings = _strip_directories(study.model_dump(exclude=_PRIVATE_SETTINGS | {"met": {"services": True}}))
    for table in settings["met"]["scores"].values():
        table["url"] = table["url"] and _WITHHELD_URL
    for name, model in study.models.items():
        entry = settings["models"][name]
        entry["source"] = model.public_source
        entry |= {key: remove_secrets(entry[key]) for key in _LIBRARY_OPTION_KEYS if key in entry}
        entry |= {key: value for key, value in _WITHHELD_MODEL_SETTINGS.items() if key in entry}
    return settings


def _read_public_measurements(path: Path) -> bytes:
    if not (withheld := [name for name in pl.read_parquet_schema(path) if name in _PRIVATE_COLUMNS]):
        return path.read_bytes()
    table = pl.read_parquet(path, glob=False).with_columns(pl.when(False).then(pl.col(withheld)))
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def _build_config(branches: Collection[str], statistics: Any, met_models: Iterable[str]) -> dict[str, Any]:
    config = {"results_dir": "results", "bundle": ".", "branches": branches, "statistics": statistics}
    if "faces" in branches:
        config["faces"] = {"source": "judgments", "judgments": JUDGMENTS}
    if "met" in branches:
        config["met"] = {
            "source": "scores",
            "scores": {name: f"met/scores/{name}.parquet" for name in met_models},
        }
    return config


def pack_bundle(
    study: StudyConfig,
    measurements: Sequence[str],
    tables: Sequence[str],
    provenance: Mapping,
    output_path: Path,
) -> None:
    """Write a bundle.

    Args:
        study: The config. Paths, addresses and secrets are removed from it.
        measurements: The Parquet files under `results_dir` from which all tables can be rebuilt.
        tables: The published tables, whose checksums a rebuild is compared with.
        provenance: The models' revisions and the libraries' versions.
        output_path: The ZIP file.
    """
    files = {
        Path(path).relative_to(study.results).as_posix(): _read_public_measurements(Path(path))
        for path in measurements
    }
    settings = _build_public_settings(study)
    config = _build_config(settings["branches"], settings["statistics"], study.met.models)
    record = {
        "format": FORMAT,
        "settings": settings,
        "made_with": provenance,
        "measurements": sorted(files),
        "tables": {Path(path).name: _compute_sha256(Path(path).read_bytes()) for path in sorted(tables)},
    }
    files[CONFIG] = yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()
    files[RECORD] = json.dumps(record, indent=1, default=str).encode()
    files[CHECKSUMS] = "".join(
        f"{_compute_sha256(data)}  {name}\n" for name, data in sorted(files.items())
    ).encode()
    with zipfile.ZipFile(output_path, "w") as archive:
        for name, data in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), data)


def _validate_config(data: bytes, measurements: Collection[str], location: str) -> None:
    """Raise a `UserError` unless the config is one that `pack_bundle` could have written."""
    config = yaml.safe_load(data)
    if not isinstance(config, dict) or not isinstance(config.get("branches"), list):
        raise UserError(f"{location} is not a bundle's config. Get the bundle again.")
    met_models = (Path(name).stem for name in measurements if name.startswith("met/scores/"))
    expected = _build_config(config["branches"], config.get("statistics"), met_models)
    for key in expected | config:
        if config.get(key) != expected.get(key):
            requirement = f"must be {expected[key]!r}" if key in expected else "is not allowed"
            raise UserError(
                f"{location}: {key} {requirement} in a bundle, so that a rebuild stays inside its directory. "
                "Get the bundle again."
            )


def _verify_archive(bundle: zipfile.ZipFile, path: Path) -> list[str]:
    """Return the members to extract, once their sizes, names, content and checksums are valid."""
    require_bounded_size(bundle, path)
    parse_record(read_metadata(bundle, RECORD), f"{path}: {RECORD}", FORMAT)
    lines = (line.split("  ", 1) for line in read_metadata(bundle, CHECKSUMS).decode().splitlines())
    checksums = {name: checksum for checksum, name in lines}
    measurements = sorted(checksums.keys() - {CONFIG, RECORD})
    for name in measurements:
        if not _MEASUREMENT_NAME.fullmatch(name):
            raise UserError(f"{path} lists {name}, which is not a file of a bundle. Get the bundle again.")
    _validate_config(read_metadata(bundle, CONFIG), measurements, f"{path}: {CONFIG}")
    for name in (CONFIG, RECORD, *measurements):
        if compute_member_sha256(bundle, name) != checksums.get(name):
            raise UserError(f"{path}: {name} does not match its checksum. Get the bundle again.")
    return [CHECKSUMS, *checksums]


def unpack_bundle(archive: Path, directory: Path) -> None:
    """Extract a bundle into a new or empty directory. A bundle that is refused writes nothing."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise UserError(f"{directory} is not empty. Choose a new directory.")
    try:
        with zipfile.ZipFile(archive) as bundle:
            bundle.extractall(directory, _verify_archive(bundle, archive))
    except OSError as error:
        raise UserError(f"Cannot unpack {archive} into {directory}: {error}") from None
    except (
        *(EOFError, KeyError, NotImplementedError, ValueError),
        *(yaml.YAMLError, zipfile.BadZipFile, zlib.error),
    ) as error:
        raise UserError(f"{archive} is not a whole bundle ({error}). Get it again.") from None


def read_record(directory: Path) -> dict[str, Any]:
    """Return the validated `study.json` of an unpacked bundle."""
    if not (directory / RECORD).is_file():
        raise UserError(
            f"{directory} is not an unpacked bundle: it has no {RECORD}. Check the setting `bundle`."
        )
    return parse_record((directory / RECORD).read_bytes(), str(directory / RECORD), FORMAT)


def load_published_study(rebuild: StudyConfig) -> StudyConfig:
    """Return the bundled study, which the methods describe, with the inputs and statistics of `rebuild`."""
    assert rebuild.bundle
    settings = read_record(rebuild.bundle)["settings"]
    settings |= rebuild.model_dump(include={*_PRIVATE_SETTINGS, "branches", "statistics"})
    settings["faces"]["judgments"] = rebuild.faces.judgments
    # A bundle without this key was published with every judge in the average over models.
    settings["faces"]["analysis"].setdefault("pool_failed_judges", True)
    settings["met"]["scores"] = rebuild.met.model_dump()["scores"]
    return StudyConfig.load(settings)


def find_changed_tables(directory: Path, results_directory: Path) -> tuple[int, list[str]]:
    """Return the number of published tables, and the names of those whose rebuilt bytes differ."""
    published = read_record(directory)["tables"]
    rebuilt = {
        path.name: _compute_sha256(path.read_bytes()) for path in (results_directory / "tables").glob("*")
    }
    return len(published), [name for name, checksum in published.items() if rebuilt.get(name) != checksum]
