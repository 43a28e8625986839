import io
import json

import pytest
from PIL import Image

from benchmarks.untrained_models import causal_model, multimodal_model
from ecgclip_core.errors import InputError
from ecgclip_core.explain.chat import Request, kept_replies
from ecgclip_core.explain.chats.endpoint import Endpoint
from ecgclip_core.explain.chats.local_model import LocalModel
from ecgclip_core.explain.judging import Verdict, first_won
from ecgclip_core.explain.recipe import ExplainRecipe
from ecgclip_core.explain.report import Report
from orchestrator.engine.folder import Folder
from tests.chat_server import chat_server


def asking(*texts, **more):
    return [Request(**{"purpose": "summary", "sections": {"": text}, "max_tokens": 20} | more) for text in texts]


def endpoint(server, **more):
    return Endpoint(**{"url": server.url, "model": "m", "backoff_s": 0.001, "concurrency": 1} | more)


def image(colour):
    buffer = io.BytesIO()
    Image.new("RGB", (40, 20), colour).save(buffer, "png")
    return buffer.getvalue()


def test_rate_limits_server_errors_bad_json_and_time_outs_are_tried_again():
    with chat_server(faults=[429, 500, "garbage", "empty", "slow", 503]) as server:
        assert kept_replies(endpoint(server, timeout_s=0.3), asking("a", "b"), None) == ["a", "b"]
    assert len(server.seen) == 8


def test_the_wait_that_a_server_asks_for_is_kept():
    with chat_server(faults=[429]) as server:
        server.retry_after = "1"
        kept_replies(endpoint(server), asking("a"), None)
    assert server.seen[1]["at"] - server.seen[0]["at"] >= 1


def test_concurrency_is_bounded_and_replies_keep_their_order():
    texts = list(map(str, range(30)))
    with chat_server() as server:
        assert kept_replies(endpoint(server, concurrency=3), asking(*texts), None) == texts
    assert server.most_open <= 3


def test_a_rerun_after_a_failure_pays_for_nothing_twice(tmp_path):
    folder = Folder.at(tmp_path)
    with chat_server(faults=[None, None, 500, 500]) as server:
        with pytest.raises(InputError, match="no reply in 2 attempts: HTTP 500"):
            kept_replies(endpoint(server, retries=1), asking("a", "b", "a", "c", "d"), folder)
        assert len(server.seen) == 4
        assert kept_replies(endpoint(server, concurrency=2), asking("a", "b", "a", "c", "d"), folder) == list("abacd")
        assert len(server.seen) == 6
        kept_replies(endpoint(server, model="another"), asking("a"), folder)
        kept_replies(endpoint(server), asking("a", images=[image("red")]), folder)
    assert len(server.seen) == 8


@pytest.mark.parametrize("status", [401, 307])
def test_a_refusal_or_a_redirect_ends_at_once_and_shows_no_key(status, monkeypatch):
    monkeypatch.setenv("ECGCLIP_API_KEY", "sk-very-secret")
    with chat_server(faults=[status]) as server, pytest.raises(InputError, match=f"HTTP {status}") as error:
        kept_replies(endpoint(server), asking("a", "b"), None)
    assert [(one["path"], one["key"]) for one in server.seen] == [("/v1/chat/completions", "Bearer sk-very-secret")]
    assert "very-secret" not in str(error.value)


def test_another_services_key_is_not_sent_and_the_schema_is(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-only")
    monkeypatch.delenv("ECGCLIP_API_KEY", raising=False)
    with chat_server() as server:
        kept_replies(endpoint(server), asking("a", schema=Verdict.model_json_schema(), top_k=3), None)
    (seen,) = server.seen
    assert seen["key"] is None and "top_k" not in seen["body"]
    assert seen["body"]["response_format"]["json_schema"]["schema"]["required"] == ["winner"]


@pytest.mark.parametrize(
    "changes",
    [{"url": "https://me:hunter2@host/v1"}, {"url": "https://host/v1?key=hunter2"}, {"key_variable": "sk-hunter2"}],
)
def test_a_key_in_the_settings_is_refused_without_being_shown(changes):
    with pytest.raises(InputError) as error:
        ExplainRecipe().changed({"writer": {"kind": "Endpoint", "url": "http://host/v1", "model": "m"} | changes})
    assert "hunter2" not in str(error.value)


def test_no_default_is_an_endpoint():
    assert not any(isinstance(value, Endpoint) for _, value in ExplainRecipe())


@pytest.mark.slow
def test_an_untrained_local_model_still_keeps_to_the_schema_whatever_its_batch(tmp_path):
    chat = LocalModel(name=multimodal_model(tmp_path / "sees"), longest_text=5, longest_list=1)
    sampled = {"schema": Report.model_json_schema(), "temperature": 0.8, "top_k": 3, "max_tokens": 600}
    requests = [
        *asking("one", images=[image("red")], **sampled),
        *asking("two <image></s>", images=[image("blue")], **sampled),
    ]
    replies = kept_replies(chat, requests, None)
    assert all(len(Report.model_validate_json(reply).impression) <= 5 for reply in replies)
    assert kept_replies(chat, requests[:1], None) == replies[:1]

    blind = LocalModel(name=causal_model(tmp_path / "blind"))
    (verdict,) = kept_replies(blind, asking("which?", schema=Verdict.model_json_schema()), None)
    assert first_won(verdict) == (json.loads(verdict)["winner"] == "A")
    with pytest.raises(InputError, match="cannot see images"):
        blind.check(images=True)
