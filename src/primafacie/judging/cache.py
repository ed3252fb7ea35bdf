"""The cache tables of one judge's answers and replies."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from primafacie.config.server_models import ServerModelConfig
from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.judging.coverage import COVERAGE, list_probability_columns
from primafacie.judging.migration import find_tables_with_secrets
from primafacie.models import weights
from primafacie.models.judges import reply_parser, reply_search
from primafacie.models.judges.base import JudgeContext
from primafacie.models.judges.chat_template import depends_on_default_variables
from primafacie.models.registry import get_backend
from primafacie.store.keys import StoreDirectory
from primafacie.store.store import CacheTable

VERSION = 1  # Increment it when a change to the code alters the answers or the replies.
MAX_LABEL_TOKENS = 3  # A space, a bracket and a letter.
ANSWER_KEY = ["question", "pixels"]
REPLY_KEY = [*ANSWER_KEY, "seed"]
_REPLY_SCHEMA = dict.fromkeys([*REPLY_KEY, "reply", "finish_reason"], pl.String)


def describe_decoding(context: JudgeContext) -> dict[str, Any]:
    """Return what decides an answer besides the model, the image and the question."""
    return {"version": VERSION} | get_backend(context.model).cache_key_fields(context.model, context.judging)


def describe_search(context: JudgeContext) -> dict[str, Any]:
    """Return the settings of the reply search, which are empty for a backend without one."""
    if not get_backend(context.model).searches_replies:
        return {}
    versions = {"search_version": reply_search.VERSION, "parser_version": reply_parser.VERSION}
    return versions | {"max_tokens": context.judging.max_tokens}


def build_namespace(context: JudgeContext) -> dict[str, Any]:
    """Return the part of the cache namespace that a judge's answers and replies share."""
    store, model = context.store, context.model
    namespace = weights.get_cache_namespace(store, model) | describe_decoding(context)
    if not get_backend(model).uses_chat_template:
        return namespace
    # Entries without this field were computed with the template's own date and thinking mode.
    marked = namespace | {"default_template_variables": True}
    with suppress(UserError):
        return (
            marked if depends_on_default_variables(weights.get_model_directory(store, model)) else namespace
        )
    # The model's files are not on this machine, so the store's tables are the only evidence.
    table_fields = {
        StoreDirectory.ANSWERS: describe_search(context),
        StoreDirectory.REPLIES: {"max_tokens": context.judging.max_tokens},
    }
    tables = (store.get_table(kind, marked | fields, [], {}) for kind, fields in table_fields.items())
    return marked if any(table.directory.is_dir() for table in tables) else namespace


def _open_table(
    context: JudgeContext, kind: StoreDirectory, namespace: dict[str, Any], keys: list[str], schema: dict
) -> CacheTable:
    """Return the table of `namespace`, in the directory that release 0.2.0 gave it until it is migrated."""
    table = context.store.get_table(kind, namespace, keys, schema)
    if isinstance(context.model, ServerModelConfig):
        for directory, public_namespace in find_tables_with_secrets(context.store, kind):
            if digest(public_namespace) == table.directory.name:
                return replace(table, directory=directory)
    return table


@dataclass(frozen=True)
class SearchedAnswerTable(CacheTable):
    """The reply search's answers, and the entries of `label_table` that already meet its bound.

    The column `undecided` is the probability that the search left open. It is null for reused entries.
    """

    label_table: CacheTable

    def commit(self, entries: pl.DataFrame) -> Path:
        """Write `entries`, whose column `undecided` defaults to 0."""
        return super().commit(entries if "undecided" in entries else entries.with_columns(undecided=0.0))

    # The retry decorator hides the signature of the base method from mypy.
    def _query(self, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:  # type: ignore[override]
        is_reusable = 1 - reply_search.UNDECIDED_BOUND <= COVERAGE
        reused = replace(self.label_table, schema=self.schema)._query(
            lambda scan: query(scan.filter(is_reusable))
        )
        return pl.concat([reused, super()._query(query)])


def get_label_table(context: JudgeContext, option_count: int = 2) -> CacheTable:
    """Return the answers that involve no search. A chat model's cover only a bracketed opening label."""
    schema: dict[str, Any] = dict.fromkeys(ANSWER_KEY, pl.String)
    schema |= dict.fromkeys(list_probability_columns(option_count), pl.Float64)
    if get_backend(context.model).tests_logprobs:
        schema["logprob_mode"] = pl.String  # Null if the log-probabilities were not tested.
        schema["undecided"] = pl.Float64  # Null in the entries of release 0.2.0.
    return _open_table(context, StoreDirectory.ANSWERS, build_namespace(context), ANSWER_KEY, schema)


def get_answer_table(context: JudgeContext, option_count: int = 2) -> CacheTable:
    """Return the judge's probabilities. `option_count` selects columns; all questions share one table."""
    label_table = get_label_table(context, option_count)
    if not (search := describe_search(context)):
        return label_table
    namespace, schema = {**label_table.namespace, **search}, label_table.schema | {"undecided": pl.Float64}
    table = context.store.get_table(StoreDirectory.ANSWERS, namespace, ANSWER_KEY, schema)
    if search["max_tokens"] < MAX_LABEL_TOKENS:
        return table
    return SearchedAnswerTable(table.store, table.directory, namespace, table.keys, table.schema, label_table)


def get_reply_table(context: JudgeContext) -> CacheTable:
    """Return the judge's replies. They are stored unparsed, so a change to the parser costs no model time."""
    namespace = build_namespace(context) | {"max_tokens": context.judging.max_tokens}
    return _open_table(context, StoreDirectory.REPLIES, namespace, REPLY_KEY, _REPLY_SCHEMA)


def list_cache_tables(context: JudgeContext) -> list[CacheTable]:
    """Return every table that the judge's answers and replies are read from."""
    answer_table = get_answer_table(context)
    reused = [answer_table.label_table] if isinstance(answer_table, SearchedAnswerTable) else []
    return [answer_table, *reused, get_reply_table(context)]
