"""Which MLflow a store uses: the server in MLFLOW_TRACKING_URI, or SQLite inside the store."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ecgclip_core.errors import InputError
from orchestrator.engine.store import Store
from orchestrator.tracking.shared_database import LocalCopy, is_on_network, local_copy

TAG = "ecgclip."
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # By default a dead server blocks each call for four minutes. Syncing is retried as a whole instead.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def own_folder(store: Store) -> Path | None:
    """Where the store keeps MLflow's files, unless the user names a server."""
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return None
    if not store.root.is_local:
        raise InputError("A store in S3 needs an MLflow server. Set MLFLOW_TRACKING_URI, as in http://HOST:5000.")
    return store.local / "mlflow"


def tracking_uri(store: Store) -> str:
    folder = own_folder(store)
    return f"sqlite:///{folder / 'mlflow.db'}" if folder else os.environ["MLFLOW_TRACKING_URI"]


def ui_url(store: Store) -> str:
    parts = urlsplit(tracking_uri(store))
    return (
        f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
        if parts.scheme.startswith("http")
        else "http://127.0.0.1:5000"
    )


def artifact_root(store: Store) -> str | None:
    """None leaves the choice to a server. A bare database would use the working directory, which a job may lose."""
    if tracking_uri(store).startswith(("http", "databricks")):
        return None
    return str(store.local / "mlflow" / "artifacts")


def _local_copy(store: Store) -> LocalCopy | None:
    folder = own_folder(store)
    return local_copy(folder / "mlflow.db") if folder else None


def editing(store: Store) -> contextlib.AbstractContextManager[None]:
    """Around each change."""
    copy = _local_copy(store)
    return copy.editing() if copy else contextlib.nullcontext()


def import_mlflow() -> Any:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.ERROR)
    return MlflowClient


def client_of(store: Store) -> Any:
    """What it changes outside `editing` is not kept."""
    if copy := _local_copy(store):
        copy.refresh()
    return import_mlflow()(f"sqlite:///{copy.file}" if copy else tracking_uri(store))


def all_runs(client: Any, experiments: list[str], condition: str) -> Iterator[Any]:
    token = None
    while True:
        page = client.search_runs(experiments, condition, page_token=token)
        yield from page
        if not (token := page.token):
            return


def ui_command(store: Store, port: int) -> list[str] | None:
    """The command that serves the UI on loopback, or None if a server has it already."""
    uri, folder = tracking_uri(store), own_folder(store)
    if uri.startswith("http"):
        return None
    if folder and not (folder / "mlflow.db").exists():
        raise InputError(f"No study has run in the store {store.root}. Name another with --store.")
    # A driver on another node replaces the file, which a kept connection would not notice.
    own = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | (
        {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"} if folder else {}
    )
    os.environ.update(own | QUIET | dict(os.environ))
    if copy := _local_copy(store):
        copy.refresh()
        if not copy.is_shared_in_place or not os.access(copy.shared, os.W_OK):
            uri = f"sqlite:///{copy.file}"
        elif is_on_network(copy.shared):
            uri = f"sqlite:///file:{quote(str(copy.shared))}?nolock=1&uri=true"
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    return [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        *options,
        "--no-serve-artifacts",
        "--default-artifact-root",
        str(artifact_root(store)),
    ]
