"""An OpenAI-compatible server on loopback, in front of a simulated judge."""

import base64
import io
import json
import math
import random
import re
import threading
import time
from collections import deque
from dataclasses import dataclass

from PIL import Image

from tests.support.loopback import LoopbackHandler, LoopbackServer

REFUSAL = "I cannot judge people by their looks."


@dataclass(frozen=True)
class ChatQuery:
    colour: tuple[int, int, int]
    a: str
    b: str
    a_is_first: bool


def apply_temperature(probabilities, temperature):
    powers = {token: p ** (1 / temperature) for token, p in probabilities.items()}
    return {token: power / sum(powers.values()) for token, power in powers.items()}


def build_completion(content, **fields):
    return {
        "choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": "stop"} | fields]
    }


class ChatServer(LoopbackServer):
    """A reply opens with "(", "Answer" or "I" by `openings`, and any label follows `p_a`: both at T = 1.

    Each request first takes the next of `faults`: None, or a function that returns (status, headers, body).
    """

    def __init__(self):
        super().__init__(_Handler)
        self.openings = lambda query: {"(": 1.0}
        self.p_a = lambda query: 0.55
        self.get_label_probabilities = lambda query: {"a": (p_a := self.p_a(query)), "b": 1 - p_a}
        self.logprobs, self.delay = True, 0
        # From the token probabilities at T = 1 and the request's temperature to those that are reported.
        self.report_probabilities = lambda probabilities, temperature: probabilities
        self.reject = lambda body: None  # An error message, to respond with HTTP 400.
        self.faults, self.requests = deque(), []
        self.lock, self.in_flight, self.max_in_flight = threading.Lock(), 0, 0

    def entry(self, **fields):
        url = f"{self.url}/v1"
        settings = {"requests_per_second": 1e5, "logprob_test_replies": 0}
        return {"kind": "server", "source": "planted", "url": url} | settings | fields

    def complete(self, body):
        image, text = body["messages"][0]["content"]
        pixels = Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].split(",")[1])))
        options = dict(re.findall(r"\(([ab])\) '([^']+)'(?= or|\?)", text["text"]))
        query = ChatQuery(pixels.getpixel((0, 0)), options["a"], options["b"], next(iter(options)) == "a")
        rng, positions = random.Random(body.get("seed")), []

        def choose_token(probabilities):
            if temperature := body.get("temperature", 1):
                [token] = rng.choices(
                    list(probabilities), apply_temperature(probabilities, temperature).values()
                )
            else:
                token = max(probabilities, key=probabilities.get)
            reported = self.report_probabilities(probabilities, temperature)
            top = [{"token": t, "logprob": math.log(p) if p else -9999.0} for t, p in reported.items()]
            positions.append({"token": token, "top_logprobs": top})
            return token

        reply, opening = REFUSAL, choose_token(self.openings(query))
        if opening != "I":
            label = choose_token(self.get_label_probabilities(query))
            reply = f"({label})" if opening == "(" else f"Answer: ({label})"
        has_logprobs = self.logprobs and body.get("logprobs")
        return build_completion(reply, logprobs={"content": positions} if has_logprobs else None)


class _Handler(LoopbackHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            key = self.headers["Authorization"]
            server.requests.append(body | {"path": self.path, "key": key, "time": time.monotonic()})
            fault = server.faults.popleft() if server.faults else None
            server.in_flight += 1
            server.max_in_flight = max(server.max_in_flight, server.in_flight)
        time.sleep(server.delay)
        if message := server.reject(body):
            status, headers, reply = 400, {}, {"error": {"message": message}}
        else:
            status, headers, reply = fault() if fault else (200, {}, server.complete(body))
        with server.lock:
            server.in_flight -= 1
        self.reply(status, reply if isinstance(reply, bytes) else json.dumps(reply).encode(), headers)


def write_face_manifest(directory, face_count, attributes=("sunglasses",)):
    """Write uniform images: red is the face index, green the attribute index, and blue 1 for a woman."""
    rows = ["face,attribute,path,gender"]
    for face in range(face_count):
        for index, attribute in enumerate(("base", *attributes)):
            Image.new("RGB", (8, 8), (face, index, face % 2)).save(directory / f"{face}-{attribute}.png")
            rows.append(f"face{face:03},{attribute},{face}-{attribute}.png,{('male', 'female')[face % 2]}")
    (directory / "manifest.csv").write_text("\n".join(rows))
    return {"source": "manifest", "manifest": directory / "manifest.csv", "validate": False}
