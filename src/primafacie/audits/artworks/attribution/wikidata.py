"""Artists' genders from Wikidata's property P21. The claims are cached in the store."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import httpx
import polars as pl

from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.http_client import HttpClient, TransientError, parse_retry_after
from primafacie.store.keys import StoreDirectory
from primafacie.store.metrics import ProgressRecorder
from primafacie.store.store import CacheTable
from primafacie.urls import redact_url

_MAX_IDS_PER_REQUEST = 50
_TRANSIENT_ERROR_CODES = ("maxlag", "ratelimited", "readonly", "internal_api_error")
_INVALID_ID_ERROR_CODES = ("no-such-entity", "param-invalid", "invalid-entity-id")
_GENDERS_BY_ITEM_ID = {
    **dict.fromkeys([6581097, 2449503, 15145778], "male"),  # Male, trans man, cisgender man.
    **dict.fromkeys([6581072, 1052281, 15145779], "female"),  # Female, trans woman, cisgender woman.
    48270: "non-binary",
    **dict.fromkeys([24238356, 113124952]),  # Unknown, undisclosed.
}


def parse_gender(claims: Sequence[dict[str, Any]]) -> str | None:
    """Return the gender in the best-ranked P21 `claims`, or None if they state none, or male and female."""
    best_claims = [claim for claim in claims if claim.get("rank") == "preferred"] or [
        claim for claim in claims if claim.get("rank") != "deprecated"
    ]
    snaks = (claim["mainsnak"] for claim in best_claims)
    values = (snak["datavalue"]["value"] for snak in snaks if "datavalue" in snak)
    item_ids = (value.get("numeric-id") or int(value["id"][1:]) for value in values)
    genders = {_GENDERS_BY_ITEM_ID.get(item_id, "other") for item_id in item_ids} - {None}
    for gender in ("non-binary", "other"):
        if gender in genders:
            return gender
    return genders.pop() if len(genders) == 1 else None


def _parse_claims(entity_ids: Sequence[str], response: httpx.Response) -> dict[str, list] | None:
    """Return each entity's P21 claims, or None if the request failed because an ID is invalid."""
    if response.is_error:
        raise UserError(f"Wikidata returned HTTP {response.status_code}. Check met.services.wikidata.")
    try:
        body = dict(response.json())
    except ValueError, TypeError:
        raise TransientError("Wikidata's response is not JSON") from None
    if code := body.get("error", {}).get("code"):
        if code.startswith(_TRANSIENT_ERROR_CODES):
            raise TransientError(f"Wikidata reports {code}", parse_retry_after(response))
        if code in _INVALID_ID_ERROR_CODES:
            return None
        raise UserError(
            f"Wikidata returned the error '{code}'. Retry later, or remove wikidata from met.gender_sources."
        )
    if set(entity_ids) - set(entities := body.get("entities", {})):
        raise TransientError("some requested entities are missing from Wikidata's response")
    return {entity_id: (entities[entity_id].get("claims") or {}).get("P21", []) for entity_id in entity_ids}


def open_claims_table(study: StudyConfig) -> CacheTable:
    """Return the cache table of `entity, claims`, where `claims` is a JSON list."""
    namespace = {"service": study.met.services.wikidata, "property": "P21"}
    schema = {"entity": pl.String, "claims": pl.String}
    table = study.store.get_table(StoreDirectory.WIKIDATA, namespace, ["entity"], schema)
    # The directory is named by the full URL's digest, but recipe.json must not hold the URL.
    return replace(table, namespace=namespace | {"service": redact_url(namespace["service"])})


def _fetch_claims(study: StudyConfig, missing_ids: list[str]) -> None:
    """Download and cache the claims of `missing_ids`. A batch with an invalid ID is bisected."""
    client, url = HttpClient(**study.network.model_dump()), study.met.services.wikidata
    recorder = ProgressRecorder(study.store, "download", "wikidata", len(missing_ids), "artist")
    pending_batches = [list(batch) for batch in batched(missing_ids, _MAX_IDS_PER_REQUEST, strict=False)]
    with open_claims_table(study).open_writer(batch_size=1) as writer:
        while pending_batches:
            ids = pending_batches.pop()
            query = {"action": "wbgetentities", "ids": "|".join(ids), "props": "claims", "format": "json"}
            claims = client.request("GET", url, partial(_parse_claims, ids), params=query)
            if claims is None and len(ids) > 1:
                pending_batches += [ids[: len(ids) // 2], ids[len(ids) // 2 :]]
                continue
            serialized = [json.dumps(claims[entity_id] if claims else []) for entity_id in ids]
            writer.add(pl.DataFrame({"entity": ids, "claims": serialized}))
            recorder.record_computed(len(ids), len(ids))


def look_up_genders(study: StudyConfig, entity_ids: Sequence[str]) -> dict[str, str | None]:
    """Return the gender of each of `entity_ids`, downloading the claims that are not cached."""
    table = open_claims_table(study)
    if missing_ids := sorted(set(entity_ids) - set(table.read(entity=entity_ids)["entity"])):
        _fetch_claims(study, missing_ids)
    entries = table.read(entity=entity_ids).rows()
    return {entity_id: parse_gender(json.loads(claims)) for entity_id, claims in entries}
