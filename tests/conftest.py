import os
from pathlib import Path

import pytest

for variable in ("ECGCLIP_DATA", "ECGCLIP_STORE", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "RAY_ADDRESS"):
    os.environ.pop(variable, None)
os.environ.update(HF_HUB_OFFLINE="1", MLFLOW_DISABLE_TELEMETRY="true", AWS_EC2_METADATA_DISABLED="true")


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """A small generated PTB-XL and Chapman. Copy it before changing it."""
    from ecgclip_core.data.synthetic import generate

    folder = tmp_path_factory.mktemp("generated")
    generate(folder, records=300, external_records=60)
    return folder


@pytest.fixture(scope="session")
def trained(generated, tmp_path_factory):
    """A one-model study whose zero-shot table is finished. Copy its store before changing it."""
    from tests.studies import one_model, run

    return run(one_model(), tmp_path_factory.mktemp("store"), generated, only=("zero-shot",))


@pytest.fixture(scope="session")
def released_model(trained, tmp_path_factory):
    from orchestrator.experiment.export import export_models

    folder = tmp_path_factory.mktemp("released")
    return folder / export_models(trained.plan.store, trained.journal(), folder)[0]


@pytest.fixture
def real_ecgs():
    if not os.environ.get("ECGCLIP_TEST_DATA"):
        pytest.skip("ECGCLIP_TEST_DATA does not name a folder with real records")
    return Path(os.environ["ECGCLIP_TEST_DATA"])
