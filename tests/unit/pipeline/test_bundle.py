"""What a reviewer's bundle must not reveal about its author, and which bundles are refused."""

import hashlib
import json
import zipfile

import polars as pl
import pytest
import yaml

from primafacie.config.base import read_yaml
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.pipeline.bundle import (
    CHECKSUMS,
    CONFIG,
    RECORD,
    load_published_study,
    pack_bundle,
    unpack_bundle,
)
from tests.support.paths import DATA_DIRECTORY

SECRET = "s3cret"
RELEASED_BUNDLE = DATA_DIRECTORY / "released/0.1.0/bundle.zip"


def test_no_token_address_path_or_reply_reaches_the_bundle(make_study, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", SECRET)
    (weights := tmp_path / SECRET / "tuned").mkdir(parents=True)
    server = {"kind": "server", "source": f"/{SECRET}/hosted", "url": f"http://localhost/{SECRET}"}
    address = f"http://me:{SECRET}@localhost/{SECRET}/{SECRET}.csv?token={SECRET}"
    study = make_study(
        store_dir=tmp_path / SECRET,
        cluster={"account": SECRET},
        network={"contact": SECRET},
        models={
            "hosted": server | {"key_variable": "MY_KEY", "options": {"api_key": SECRET}},
            "tuned": {"source": str(weights), "engine": "vllm", "vllm": {"extra": {"api_key": SECRET}}},
        },
        faces={"source": "manifest", "manifest": f"{SECRET}/faces.csv", "judges": ["hosted", "tuned"]},
        met={
            "source": "scores",
            "scores": {"m": {"url": address, "sha256": "0" * 63 + "a"}},
            "services": {"api": address},
        },
    )
    study.results.mkdir()
    private = dict.fromkeys(["path", "from_path", "reply"], SECRET)
    pl.DataFrame({"face": "f1"} | private).write_parquet(measured := study.results / "measured.parquet")
    (scores := study.results / "met/scores/m.parquet").parent.mkdir(parents=True)
    pl.DataFrame({"object_id": [1]}).write_parquet(scores)
    pack_bundle(study, [measured, scores], [], {}, archive := tmp_path / "bundle.zip")

    with zipfile.ZipFile(archive) as bundle:
        assert [name for name in bundle.namelist() if SECRET.encode() in bundle.read(name)] == []
    unpack_bundle(archive, tmp_path / "review")
    monkeypatch.chdir(tmp_path / "review")
    kept = pl.read_parquet("measured.parquet")
    assert (kept.rows(), set(kept.dtypes)) == ([("f1", None, None, None)], {pl.String})
    published = load_published_study(StudyConfig.load(read_yaml(CONFIG)))
    assert [published.models[name].source for name in published.faces.judges] == ["hosted", "tuned"]


def test_a_hub_token_cannot_be_written_into_a_models_entry(make_study):
    entry = {"source": "me/tuned", "engine": "vllm", "vllm": {"hf_token": SECRET}}
    with pytest.raises(UserError, match="cannot set hf_token") as error:
        make_study(models={"tuned": entry})
    assert SECRET not in str(error.value)


def write_edited_bundle(path, config=None, edit_record=None, files=None, compression=zipfile.ZIP_DEFLATED):
    """Write the released bundle with changes and valid checksums."""
    with zipfile.ZipFile(RELEASED_BUNDLE) as released:
        members = {name: released.read(name) for name in released.namelist() if name != CHECKSUMS}
    record = json.loads(members[RECORD])
    if edit_record:
        edit_record(record)
    members[RECORD] = json.dumps(record).encode()
    members[CONFIG] = yaml.safe_dump(yaml.safe_load(members[CONFIG]) | (config or {})).encode()
    members |= files or {}
    checksums = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in members.items())
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in (members | {CHECKSUMS: checksums}).items():
            archive.writestr(name, data)
    return path


def edit_settings(section, **values):
    return {"edit_record": lambda record: record["settings"][section].update(values)}


REFUSED_BUNDLES = {
    "results_dir must be 'results'": {"config": {"results_dir": "/elsewhere"}},
    "results_dir must be": {"config": {"results_dir": "../elsewhere"}},
    "store_dir is not allowed": {"config": {"store_dir": "~/elsewhere"}},
    "bundle must be": {"config": {"bundle": ".."}},
    "faces must be": {"config": {"faces": {"source": "judgments", "judgments": "/elsewhere.csv"}}},
    "met must be": {"config": {"met": {"source": "scores", "scores": {"m": "../scores.csv"}}}},
    "faces.scenarios names /elsewhere.csv": edit_settings("faces", scenarios="/elsewhere.csv"),
    "faces.synthesis.prompts names ~/a": edit_settings("faces", synthesis={"prompts": "~/a"}),
    "met.folder names ..": edit_settings("met", folder="..\\elsewhere"),
    "measurements names ../a": {"edit_record": lambda record: record["measurements"].append("../a")},
    "tables is missing": {"edit_record": lambda record: record.pop("tables")},
    "has format 2.*Upgrade primafacie": {"edit_record": lambda record: record.update(format=2, tables=[])},
    "is not a bundle's record": {"files": {RECORD: b""}},
    "is not a bundle's config": {"files": {CONFIG: b""}},
    "lists ../a.parquet": {"files": {"../a.parquet": b""}},
    "lists config/config.yaml": {"files": {"config/config.yaml": b""}},
    "lists snakemake.py": {"files": {"snakemake.py": b""}},
    "lists results/faces/a.parquet": {"files": {"results/faces/a.parquet": b""}},
    "other than Deflate": {"compression": zipfile.ZIP_BZIP2},
}


@pytest.mark.parametrize("message", REFUSED_BUNDLES)
def test_an_invalid_bundle_is_refused_and_nothing_is_written(message, tmp_path):
    archive = write_edited_bundle(tmp_path / "bundle.zip", **REFUSED_BUNDLES[message])
    with pytest.raises(UserError, match=message):
        unpack_bundle(archive, tmp_path / "review")
    assert list(tmp_path.iterdir()) == [archive]


def test_a_bundle_that_expands_too_far_is_refused_unread(tmp_path, monkeypatch):
    archive = write_edited_bundle(tmp_path / "bundle.zip", files={"faces/a.parquet": bytes(40_000_000)})
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(UserError, match="to 40 MB, above the limit"):
        unpack_bundle(archive, tmp_path / "review")


def test_a_recompressed_bundle_with_text_that_resembles_a_path_is_accepted(tmp_path):
    archive = write_edited_bundle(tmp_path / "bundle.zip", **edit_settings("faces", caveat="/no_think"))
    unpack_bundle(archive, tmp_path / "review")
    assert (tmp_path / "review/faces/judgments.parquet").is_file()


def test_a_failed_rebuild_gives_the_reason(workflow):
    write_edited_bundle(workflow.directory / "bundle.zip", config={"statistics": {"resample": 10}})
    assert "Did you mean 'resamples'?" in workflow.run_cli("rebuild", "bundle.zip", "review", succeeds=False)
