"""A team's servers for tests, all on this machine: PostgreSQL, S3 and MLflow."""

import os
import uuid
from contextlib import closing, contextmanager

import pytest

from nextbar.services.processes import free_port, running


def new_database():
    """The URL of a new, empty database."""
    if not (server := os.environ.get("NEXTBAR_TEST_POSTGRES")):
        pytest.skip("NEXTBAR_TEST_POSTGRES names no PostgreSQL server; .ci/run starts one")
    run_sql(f"postgresql://{server}/postgres", f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')}")
    return f"postgresql://{server}/{name}"


def run_sql(url, statement):
    import psycopg2

    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        (cursor := connection.cursor()).execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def s3_server(logs):
    """Yields the environment that leads to a server with the empty bucket `team`."""
    import boto3

    port = free_port()
    with running("S3", ["moto.server", "--host", "127.0.0.1", "--port", str(port)], logs, {}) as server:
        server.await_health(port, "/moto-api/")
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        address = f"http://127.0.0.1:{port}"
        boto3.client("s3", "us-east-1", endpoint_url=address, **keys).create_bucket(Bucket="team")
        yield {name.upper(): key for name, key in keys.items()} | {
            "AWS_ENDPOINT_URL": address,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def mlflow_server(folder, env=None):
    """Yields the address of a server that keeps its artifacts itself."""
    port, store = free_port(), new_database().replace("://", "+psycopg2://")
    arguments = ["mlflow.__main__", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    arguments += ["--backend-store-uri", store, "--artifacts-destination", str(folder / "artifacts")]
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **(env or {})}
    with running("MLflow", arguments, folder, env) as server:
        server.await_health(port, "/health")
        yield f"http://127.0.0.1:{port}"
