"""A loopback server for the Met and Wikidata, which replays real records and images with injected faults."""

import json
from collections import Counter, defaultdict
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.loopback import LoopbackHandler, LoopbackServer

ERROR_PAGE = b"<html><body>Request unsuccessful.</body></html>"
MALE, FEMALE = 6581097, 6581072


def build_claim(item_id, rank="normal"):
    return {"mainsnak": {"datavalue": {"value": {"numeric-id": item_id}}}, "rank": rank}


class ReplayServer(LoopbackServer):
    """A fault is a function from the correct body to `(status, body)` or `(status, body, content_length)`.

    Attributes:
        faults: By URL path, a queue of faults. Each request consumes one.
        persistent_faults: By URL path, the fault of every request for which that queue is empty.
        claims: By entity ID, its P21 claims. Other entities are male.
    """

    def __init__(self, data_directory):
        super().__init__(_ReplayHandler)
        self.data_directory = data_directory
        self.files = {"/MetObjects.csv": data_directory / "MetObjects-reconstructed.csv"}
        self.files |= {f"/objects/{path.stem}": path for path in data_directory.glob("met-*/objects/*.json")}
        self.faults, self.persistent_faults = defaultdict(list), {}
        self.request_counts, self.user_agents, self.entity_batches = Counter(), set(), []
        self.claims, self.invalid_entities = {}, set()
        self.services = {
            "api": self.url,
            "images": self.url,
            "frame": f"{self.url}/MetObjects.csv",
            "wikidata": f"{self.url}/w/api.php",
        }

    def serve_image(self, object_id, image_path=None):
        """Serve an image at the URL path in the object's record, and return that path."""
        record = json.loads(self.files[f"/objects/{object_id}"].read_bytes())
        path = unquote(urlsplit(record["primaryImageSmall"]).path)
        self.files[path] = image_path or self.data_directory / f"met-sample/images/{object_id}.jpg"
        return path

    def _build_wikidata_body(self, entity_ids):
        self.entity_batches.append(entity_ids)
        if self.invalid_entities & set(entity_ids):
            return (self.data_directory / "wikidata/wbgetentities-bogus.json").read_bytes()
        entities = {
            entity_id: {"claims": {"P21": self.claims.get(entity_id, [build_claim(MALE)])}}
            for entity_id in entity_ids
        }
        return json.dumps({"entities": entities}).encode()

    def build_response(self, target):
        path = unquote(urlsplit(target).path)
        self.request_counts[path] += 1
        if path == "/w/api.php":
            body = self._build_wikidata_body(parse_qs(urlsplit(target).query)["ids"][0].split("|"))
        elif path in self.files:
            body = self.files[path].read_bytes()
        else:
            return 404, b'{"message":"ObjectID not found"}' if path.startswith("/objects/") else ERROR_PAGE
        fault = self.faults[path].pop(0) if self.faults[path] else self.persistent_faults.get(path)
        return fault(body) if fault else (200, body)


class _ReplayHandler(LoopbackHandler):
    def do_GET(self):
        self.server.user_agents.add(self.headers["User-Agent"])
        status, body, *length = self.server.build_response(self.path)
        self.reply(status, body, {"Content-Length": length[0]} if length else None)
