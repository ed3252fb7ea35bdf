"""Which files of a model are downloaded, and which of them decide its revision."""

import hashlib
import json
import shutil
from urllib.parse import unquote, urlsplit

import polars as pl
import pytest
from huggingface_hub import constants

from primafacie.audits.faces.trials import create_judge_context
from primafacie.errors import UserError
from primafacie.judging.cache import get_answer_table
from primafacie.models import weights
from primafacie.store.file_hashes import compute_content_digest
from tests.support.file_faults import make_read_only
from tests.support.loopback import LoopbackHandler, LoopbackServer

COMMIT = "a" * 40


class HubHandler(LoopbackHandler):
    def do_GET(self):
        files, path = self.server.files, unquote(urlsplit(self.path).path)
        if "/tree/" in path:
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in files]
            self.reply(200, json.dumps(tree).encode(), {})
        elif path.startswith("/api/"):
            self.reply(200, json.dumps({"id": "example/model", "sha": COMMIT}).encode(), {})
        else:
            self.reply(200, files[path.partition(f"{COMMIT}/")[2]].encode(), {})

    def do_HEAD(self):
        data = self.server.files[unquote(self.path).partition(f"{COMMIT}/")[2]].encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with LoopbackServer(HubHandler) as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server


def build_index(*shards):
    return json.dumps({"weight_map": {f"layer{index}": name for index, name in enumerate(shards)}})


SHARDS = ("model-00001-of-00002", "model-00002-of-00002")
INDEX = build_index(*(f"{name}.safetensors" for name in SHARDS))
PIPELINE = {"_class_name": "Flux2KleinPipeline"} | dict.fromkeys(
    ["text_encoder", "transformer", "scheduler"], ()
)
# The entry, the JSON files, the weights that are loaded, and those that are not.
REPOSITORIES = {
    "diffusers": (
        {"kind": "diffusion"},
        {
            "model_index.json": json.dumps(PIPELINE),
            "scheduler/scheduler_config.json": "{}",
            "text_encoder/config.json": "{}",
            "text_encoder/model.safetensors.index.json": INDEX,
            "transformer/config.json": "{}",
        },
        [*(f"text_encoder/{name}" for name in SHARDS), "transformer/diffusion_pytorch_model"],
        ["flux-2-klein-4b", "transformer/diffusion_pytorch_model.fp16", "lora/diffusion_pytorch_model"],
    ),
    "sharded": (
        {},
        {"config.json": "{}", "model.safetensors.index.json": INDEX},
        SHARDS,
        ["consolidated", "model.fp16-00001-of-00001", "model-00001-of-00001", "checkpoint-5/model"],
    ),
    "index without its shards": (
        {},
        {"config.json": "{}", "model.safetensors.index.json": INDEX},
        ["model"],
        ["model.fp16"],
    ),
    "open_clip": (
        {"kind": "dual_encoder"},
        {"config.json": "{}", "open_clip_config.json": "{}"},
        ["open_clip_model"],
        ["model", "open_clip_pytorch_model"],
    ),
    "unconventional name": ({"engine": "vllm"}, {"config.json": "{}"}, ["tuned"], []),
}


@pytest.mark.parametrize("layout", REPOSITORIES)
def test_only_the_loaded_weights_are_downloaded(layout, hub, make_study, tmp_path):
    entry, configs, loaded, unused = REPOSITORIES[layout]
    hub.files = configs | {f"{stem}.safetensors": stem for stem in (*loaded, *unused)}
    hub.files["pytorch_model.bin"] = "duplicate"
    study = make_study(models={"m": entry | {"source": "example/model"}})
    store, model = study.store, study.models["m"]
    expected = {*configs, *(f"{stem}.safetensors" for stem in loaded)}

    def fetch_files():
        assert weights.is_fetch_required(store, model)
        weights.fetch_model(store, model)
        snapshot = weights.get_model_directory(store, model)
        return {str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file()}

    assert fetch_files() == expected
    (weights.get_model_directory(store, model) / f"{loaded[-1]}.safetensors").unlink()
    assert fetch_files() == expected

    # On another machine, with a read-only store whose pin lists every weight file, as release 0.2.0's did.
    files = [name for name in hub.files if not name.endswith(".bin")]
    weights.get_pin_path(store, model).write_text(json.dumps({"commit": COMMIT, "files": files}))
    shutil.rmtree(tmp_path / "hub")
    with make_read_only(store.root):
        assert fetch_files() == expected


def test_a_corrupt_pin_is_named(make_study):
    study = make_study()
    model = study.models["siglip-b16"]
    study.store.write(path := weights.get_pin_path(study.store, model), b"")
    with pytest.raises(UserError, match=f"{path} is corrupt"):
        weights.get_revision(study.store, model)


def write_files(directory, names, content="1"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


DETERMINING = (
    *("config.json", "generation_config.json", "preprocessor_config.json", "model.safetensors"),
    *("tokenizer.json", "special_tokens_map.json", "merges.txt", "spiece.model", "chat_template.jinja"),
    *("open_clip_pytorch_model.bin", "model_index.json", "scheduler/scheduler_config.json"),
    "vae/diffusion_pytorch_model.safetensors",
)
IRRELEVANT = (
    *("README.md", "LICENSE", "notes.txt", "eval_results.json", "trainer_state.json", "assets/figure.png"),
    *("optimizer.pt", "training_args.bin", "checkpoint-500/model.safetensors", "train.py", "train.log"),
)


@pytest.fixture
def local_study(make_study, tmp_path):
    write_files(tmp_path / "model", DETERMINING)
    return make_study(models={"local": {"source": str(tmp_path / "model")}})


def test_only_files_that_determine_the_output_change_the_revision(local_study, tmp_path):
    def get_revision():
        return weights.get_revision(local_study.store, local_study.models["local"])

    revisions = [get_revision()]
    write_files(tmp_path / "model", IRRELEVANT)
    assert get_revision() == revisions[0]
    for name in DETERMINING:
        write_files(tmp_path / "model", [name], '{"auto_map": {}}')
        revisions.append(get_revision())
    write_files(tmp_path / "model", ["modeling_custom.py"])
    assert len({*revisions, get_revision()}) == len(DETERMINING) + 2


@pytest.mark.parametrize("changed_before_upgrade", [[], ["notes.txt"], ["README.md", "results/scores.csv"]])
def test_answers_stored_under_a_digest_of_all_files_are_kept(local_study, tmp_path, changed_before_upgrade):
    directory, store = tmp_path / "model", local_study.store
    write_files(directory, ["README.md", "LICENSE"])
    released_namespace = {
        "kind": "chat",
        "source": None,
        "dtype": "bfloat16",
        "version": 1,
        "temperature": 0.2,
    }
    released_namespace["revision"] = compute_content_digest(store, directory)
    entry = pl.DataFrame({"question": "q", "pixels": "p", "p_a": 0.5, "p_b": 0.5})
    store.get_table("answers", released_namespace, ["question", "pixels"], entry.schema).commit(entry)

    write_files(directory, changed_before_upgrade, "edited")
    assert get_answer_table(create_judge_context(local_study, "local")).read().height == 1
    (directory / "LICENSE").unlink()
    assert get_answer_table(create_judge_context(local_study, "local")).read().height == 1
    write_files(directory, ["model.safetensors"], "retrained")
    assert get_answer_table(create_judge_context(local_study, "local")).read().is_empty()
