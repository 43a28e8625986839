import pytest

from ecgclip_core.errors import InputError
from orchestrator.engine.garbage import garbage
from orchestrator.engine.journal import carried_over, journal_of, write_journal
from sweeps.cli.upkeep import gc
from tests.orchestrator.toy_steps import chain, ran

NAME = "toy-demo-abcdef"


def recorded(folder, step, **about):
    plan, _ = ran(folder, step)
    write_journal(plan.store, journal := journal_of(plan, NAME, [], {"lease": "", **about}))
    return plan, journal


def test_garbage_is_what_no_plan_uses(tmp_path):
    old, _ = ran(tmp_path, chain(first=5))
    new, _ = recorded(tmp_path, chain())
    assert {item.path for item in garbage(new.store)} == {f"results/{name}" for name in old.nodes}
    assert len(garbage(new.store, frozenset([NAME]))) == 7


def test_the_users_files_in_the_stores_folders_stay(tmp_path):
    unused = ran(tmp_path, step := chain(first=5))[0].node(step)
    plan, _ = recorded(tmp_path, step := chain())
    theirs = ["results/paper-2026/table.tex", "results/notes.txt", "work/drafts/a.txt", "plans/2026.json", "claims/x"]
    theirs += [f"results/{node.id}/notes.txt" for node in (unused, plan.node(step))]
    theirs.append(f"{unused.result.files.inside[1:]}/plot.png")
    for name in theirs:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    gc(str(tmp_path), yes=True)
    assert [name for name in theirs if not (tmp_path / name).exists()] == []
    assert len(list(tmp_path.glob("results/*/*/total.json"))) == 4  # the plan's, and the one beside those files
    assert ran(tmp_path, chain())[1] == [] == garbage(plan.store)


def test_a_plan_that_is_cut_short_stops_gc_until_it_is_forgotten(tmp_path):
    plan, _ = recorded(tmp_path, chain())
    (tmp_path / f"plans/{NAME}.json").write_text('{"name": "toy')
    with pytest.raises(InputError, match=f"damaged.*--forget {NAME}"):
        garbage(plan.store)
    assert len(garbage(plan.store, frozenset([NAME]))) == 4


def test_results_stay_wanted_for_as_long_as_their_data_is_away(tmp_path):
    _, journal = recorded(tmp_path, chain(first=5), absent=["never there"])
    for absent, offered in [(["never there", "ward"], 0), (["never there", "ward"], 0), (["never there"], 3)]:
        plan, journal = recorded(tmp_path, chain(), absent=absent, carried=carried_over(journal, absent))
        assert len(garbage(plan.store)) == offered
