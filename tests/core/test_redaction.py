from pathlib import Path

import pytest

from ecgclip_core.redaction import publishable, redacted, remember


def test_secrets_are_removed_from_text(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefghijk")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:p%40ssword1@host")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "innocent")
    text = "hf_abcdefghijk p@ssword1 s3://key:a/b+c@bucket/x?secret_key=zz&region=eu text.max_tokens=64 innocent"
    assert redacted(text) == "*** *** s3://***@bucket/x?secret_key=***&region=eu text.max_tokens=64 innocent"


@pytest.mark.parametrize(
    "name",
    [
        "token",
        "text.options.token",
        "hf_token",
        "use_auth_token",
        "apiKey",
        "X-Api-Key",
        "Authorization",
        "db_password",
    ],
)
def test_a_setting_is_hidden_by_its_name(name):
    assert publishable({"options": {name: "abc"}}) == {"options": {name: "***"}}


def test_a_secret_is_hidden_by_its_form_or_once_a_setting_has_held_it():
    remember("password", "correct horse")
    values = ["hf_" + "a1" * 17, "Bearer abcdefghijklmnop12", "Lab(password='correct horse')", "ftp://me:pw@host/x"]
    assert publishable(values) == ["***", "***", "Lab(password='***')", "ftp://***@host/x"]


def test_paths_are_cut_down_and_texts_that_differ_still_do(tmp_path):
    remember("file", spaced := tmp_path / "My Files/w.txt")
    values = [f"Lab(file={spaced!r})", f"No such file: '{tmp_path}/a/b.pt'", "~/ecg/ward.csv", f"file://{tmp_path}/c"]
    assert publishable(values) == [f"Lab(file={Path('w.txt')!r})", "No such file: 'b.pt'", "ward.csv", "file://c"]
    rows = [f"{tmp_path}/{folder}/w.pt" for folder in "aba"]
    assert publishable(rows, known={}) == ["w.pt", "w.pt (2)", "w.pt"]


def test_innocent_text_stays():
    settings = {"mask_token": "[MASK]", "pool_token": "first", "class_token": True, "max_tokens": "128", "author": "x"}
    texts = [
        "Main / Scalogram",
        "test/superclass/auroc",
        "cls token=off",
        "mg/dl",
        "/no/such/root",
        "https://a.org/tmp/x",
    ]
    assert publishable([settings, texts, "timm/resnet50"]) == [settings, texts, "timm/resnet50"]
