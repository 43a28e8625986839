"""An upgrade reruns only what it changes the numbers of, and an edit in a checkout reruns what it may change."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from orchestrator.engine.revisions import TABLE
from orchestrator.engine.sources import OWN_PACKAGES
from tests.processes import ROOT
from tests.revisions.table import current_table, differences, own_classes, text_of

FROM_TRAINING = {"train": 1, "embed": 2, "score": 1, "measure": 2}
LOSS = "ecgclip_core/model/losses/info_nce.py"
PLAN = """
import json, sys
from pathlib import Path
from tests.studies import *
program = plan_of(one_model(), sys.argv[1], Path(sys.argv[2]), only=("zero-shot",), keep_stale=len(sys.argv) > 3)
print(json.dumps({"stale": [[n.step.kind, n.stale] for n in pending(program)], "said": program.snapshot().study.disclosures}))
"""


def test_the_table_is_that_of_this_code():
    assert text_of(current_table(json.loads(TABLE.read_bytes()))) == TABLE.read_text(), "Run: make revisions"


def test_the_changelog_gives_the_reason_for_each_revision():
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text().split())
    reasons = [why for entry in json.loads(TABLE.read_bytes()).values() for why in entry.get("revisions", {}).values()]
    assert [why for why in reasons if why not in changelog] == []


class Checkout:
    def __init__(self, folder, store, data):
        self.folder, self.store, self.data = folder, store, data
        for package in (*OWN_PACKAGES, "tests", "benchmarks"):
            shutil.copytree(ROOT / package, folder / package)

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))

    def python(self, *arguments):
        environment = os.environ | {"PYTHONPATH": str(self.folder), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)

    def planned(self, *more):
        ran = self.python("-c", PLAN, self.store, self.data, *more)
        assert not ran.returncode, ran.stderr
        return json.loads(ran.stdout)


@pytest.fixture
def checkout(trained, generated, tmp_path):
    return Checkout(tmp_path / "code", shutil.copytree(trained.plan.store.local, tmp_path / "store"), generated)


@pytest.mark.slow
def test_a_rename_a_move_and_other_words_rerun_nothing_and_a_change_to_the_loss_retrains(checkout):
    loop = "ecgclip_core/training/loop.py"
    checkout.edit(LOSS, '"""Each ECG', '# A comment.\n    """Every ECG')
    checkout.edit(LOSS, "symmetric InfoNCE", "InfoNCE")
    checkout.edit(loop, "Lower train.learning_rate.", "Try a lower rate than {self.training.learning_rate}.")
    checkout.edit(loop, "_batches", "_read_ahead")
    checkout.edit(loop, "idle_since", "waiting_since")
    (moved,) = re.findall(r"def learning_rate\(.*?\n\n\n", (checkout.folder / loop).read_text(), re.DOTALL)
    checkout.edit(loop, moved, "from ecgclip_core.training.rates import learning_rate\n")
    (checkout.folder / "ecgclip_core/training/rates.py").write_text(
        f"from __future__ import annotations\nimport math\n{moved}"
    )
    checkout.edit("ecgclip_core/model/waveform_tower.py", "amax", "amin")  # which this study does not use
    assert checkout.planned()["stale"] == []

    checkout.edit(LOSS, ".mean()) / 2", ".mean()) / 3")
    stale = checkout.planned()["stale"]
    assert Counter(kind for kind, _ in stale) == FROM_TRAINING
    assert stale[0] == ["train", "the code of InfoNce changed"]
    kept = checkout.planned("keep")
    assert kept["stale"] == []
    assert "--keep-stale" in kept["said"][0]


@pytest.mark.slow
def test_a_release_with_a_new_setting_and_a_new_metric_retrains_nothing_and_one_with_another_loss_must_say_so(checkout):
    git = ["git", "-C", checkout.folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Release"]):
        subprocess.run([*git, *arguments], check=True)
    checkout.edit("ecgclip_core/training/settings.py", "    seed: int", "    floor: float = 0\n    seed: int")
    checkout.edit(
        "ecgclip_core/training/loop.py", '["lr"] = learning_rate(', '["lr"] = training.floor + learning_rate('
    )
    checkout.edit("ecgclip_core/evaluation/metric.py", '{"precision": ', '{"npv": "NPV", "precision": ')
    assert Counter(kind for kind, _ in checkout.planned()["stale"]) == FROM_TRAINING
    assert checkout.python("-m", "tests.revisions").returncode == 0
    assert checkout.planned()["stale"] == []

    checkout.edit(LOSS, ".mean()) / 2", ".mean()) / 3")
    table = (checkout.folder / "orchestrator/revisions.json").read_text()
    refused = checkout.python("-m", "tests.revisions")
    assert refused.returncode and "train Two workers / Main gives another" in refused.stderr
    assert (checkout.folder / "orchestrator/revisions.json").read_text() == table
    assert checkout.python("-m", "tests.revisions", "--raise", "InfoNce", "The loss is a third.").returncode == 0
    assert checkout.planned()["stale"][0] == [
        "train",
        "this version of ecgclip gives other numbers: The loss is a third.",
    ]

    (outputs,) = (checkout.folder / ".pytest_cache/revisions").iterdir()
    covered = {name for step in json.loads(outputs.read_text()).values() for name in step["classes"]}
    in_no_step = ("Source", "QuestionSet", "Recipe", "LanguageRecipe", "ExplainRecipe", "RecipeTraining", "Prompts")
    in_no_step += ("Between", "Sizes")
    expected = {
        name for name, kind in own_classes().items() if not {base.__name__ for base in kind.__mro__} & {*in_no_step}
    }
    assert expected - covered == set(), "add them to the miniature studies"


def test_a_step_whose_settings_take_another_form_is_reported():
    before = {"train-1": {"id": "train-1-a", "name": "train Main", "outputs": {}}}
    assert "would be made again" in differences(before, {})[0]
    assert differences(before, before) == []
