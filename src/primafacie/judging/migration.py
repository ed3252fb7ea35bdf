"""Migration of the tables whose digest and `recipe.json` include a server's secret, as in release 0.2.0."""

import json
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from primafacie.config.credentials import remove_secrets
from primafacie.hashing import digest, encode_canonical_json
from primafacie.store.keys import NAMESPACE_FILE, StoreDirectory
from primafacie.store.store import ReadOnlyStoreError, Store

log = logging.getLogger(__name__)


def find_tables_with_secrets(store: Store, kind: StoreDirectory) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the directory and the secret-free namespace of each table with a secret in `options`."""
    for path in sorted(store.root.glob(f"{kind}/*/{NAMESPACE_FILE}")):
        try:
            namespace = json.loads(path.read_bytes())
        except OSError, ValueError:
            continue  # An unreadable recipe.json must not block the other tables.
        if namespace.get("kind") != "server":
            continue
        options = namespace.pop("options", None)
        if (public_options := remove_secrets(options)) != options:
            yield path.parent, namespace | ({"options": public_options} if public_options else {})


def migrate_tables_with_secrets(store: Store) -> None:
    """Move each such table to its secret-free digest. Call it before any job starts.

    The old directory is deleted last, so an interrupted migration is repeated. A read-only table is skipped.
    """
    for kind in (StoreDirectory.ANSWERS, StoreDirectory.REPLIES):
        for source, namespace in find_tables_with_secrets(store, kind):
            target = source.with_name(digest(namespace))
            try:
                store.write(target / NAMESPACE_FILE, encode_canonical_json(namespace))
                for batch in source.glob("*.parquet"):
                    store.write(target / batch.name, batch.read_bytes())
                (source / NAMESPACE_FILE).unlink()
                shutil.rmtree(source)
            except ReadOnlyStoreError, PermissionError:
                log.warning("%s holds a secret, and is read-only. Replace the key.", source / NAMESPACE_FILE)
