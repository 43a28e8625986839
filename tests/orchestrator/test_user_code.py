"""Whatever changes what a user's component computes changes its id, and a worker computes what the driver hashed."""

import decimal
import random
import subprocess
import sys

import pytest

from ecgclip_core.errors import InputError
from orchestrator.engine.shipment import packed
from tests.orchestrator.user_projects import leads, planned, write
from tests.processes import ROOT
from tests.studies import finish

END = "plan(Leads())"
USES_N = leads("return N")
LAB = "from lab import Leads\n" + END
READS = "return int(Path({}).read_text())"
PACKAGE = "site-packages/labkit"
# "#" stands for the number that is changed. The variable LEADS and the first argument hold it too.
WAYS = {
    "the method": {"study.py": leads("return #") + END},
    "a constant": {"study.py": "N = #" + USES_N + END},
    "a helper": {"study.py": "def f(): return #" + leads("return f()") + END},
    "a default argument": {"study.py": "def f(n=int(sys.argv[1])): return n" + leads("return f()") + END},
    "the environment": {"study.py": "N = int(os.environ['LEADS'])" + USES_N + END},
    "the environment, in the method": {"study.py": leads("return int(os.getenv('LEADS', 0))") + END},
    "the environment, by a built name": {
        "study.py": leads("return int(os.environ[f'LAB_{self.of}'])", "of: str = 'LEADS'") + END
    },
    "the environment, in another file": {"lab.py": "N = int(os.environ['LEADS'])" + USES_N, "study.py": LAB},
    "the command line": {"study.py": "N = int(sys.argv.pop())" + USES_N + END},
    "the command line, in the method": {"study.py": leads("return int(sys.argv[1])") + END},
    "argparse": {
        "study.py": "import argparse\np = argparse.ArgumentParser()\np.add_argument('n', type=int)\nARGS = p.parse_args()"
        + leads("return ARGS.n")
        + END
    },
    "a JSON file": {"c.json": '{"n": #}', "study.py": "N = json.load(open('c.json'))['n']" + USES_N + END},
    "a JSON file beside another module": {
        "pkg/c.json": "#",
        "pkg/lab.py": "N = json.loads((Path(__file__).parent / 'c.json').read_text())" + USES_N,
        "study.py": "from pkg.lab import Leads\n" + END,
    },
    "set under __main__": {"study.py": "N = 0" + USES_N + "if __name__ == '__main__':\n    N = #\n    " + END},
    "set in the study function": {"study.py": USES_N + "def study():\n    global N\n    N = #\nstudy()\n" + END},
    "set on another module": {"lab.py": "N = 0" + USES_N, "study.py": "import lab\nlab.N = #\n" + LAB},
    "a table changed from the study": {
        "lab.py": "T = {'n': 0}" + leads("return T['n']"),
        "study.py": "import lab\nlab.T['n'] = #\n" + LAB,
    },
    "a patched function": {
        "lab.py": "def f(): return 0" + leads("return f()"),
        "study.py": "import lab\nlab.f = lambda: #\n" + LAB,
    },
    "a patched method": {
        "lab.py": leads("return 0"),
        "study.py": "from lab import Leads\nLeads.compute = lambda self, signal, rate_hz: #\n" + END,
    },
    "a registry": {
        "study.py": "R = {}\ndef register(f):\n    R[f.__name__] = f\n@register\ndef a(): return #"
        + leads("return R['a']()")
        + END
    },
    "a registry that another file fills": {
        "lab.py": "R = {}" + leads("return R['a']()"),
        "more.py": "import lab\ndef a(): return #\nlab.R['a'] = a",
        "study.py": "import more\n" + LAB,
    },
    "subclasses": {
        "lab.py": "class A: pass\nclass B(A): n = #" + leads("return A.__subclasses__()[0].n"),
        "study.py": LAB,
    },
    "two modules of a package": {
        "pkg/__init__.py": "",
        "pkg/a.py": "N = #",
        "pkg/b.py": "",
        "study.py": "import pkg.a\nimport pkg.b" + leads("return pkg.a.N") + END,
    },
    "an import in try": {
        "fast.py": "N = #",
        "study.py": "try:\n    from fast import N\nexcept ImportError:\n    from math import pi as N" + USES_N + END,
    },
    "a star import": {"lab.py": "N = #", "study.py": "from lab import *" + USES_N + END},
    "an import in the method": {
        "lab.py": "import os\nN = int(os.environ['LEADS'])",
        "study.py": leads("from lab import N\nreturn N") + END,
    },
    "a relative import in the method": {
        "pkg/__init__.py": "",
        "pkg/sizes.py": "N = #",
        "pkg/lab.py": leads("from . import sizes\nreturn sizes.N"),
        "study.py": "from pkg.lab import Leads\n" + END,
    },
    "import_module": {
        "size_a.py": "N = #",
        "study.py": leads("return importlib.import_module(f'size_{self.of}').N", "of: str = 'a'") + END,
    },
    "getattr": {"lab.py": "n_a = #", "study.py": "import lab" + leads("return getattr(lab, 'n_' + chr(97))") + END},
    "globals()": {"lab.py": "n_a = #" + leads("return globals()['n_' + chr(97)]"), "study.py": LAB},
    "a module as an argument": {
        "lab.py": "N = #",
        "study.py": "import lab\ndef f(config): return config.N" + leads("return f(lab)") + END,
    },
    "a factory": {
        "study.py": "def first(n):" + leads("return n").replace("\n", "\n    ") + "return Leads()\nplan(first(#))"
    },
    "another class of the same name": {
        "v1.py": leads("return 1"),
        "v2.py": leads("return 2"),
        "study.py": "import v1, v2\nplan(v#.Leads())",
    },
    "a class attribute": {
        "lab.py": "from typing import ClassVar" + leads("return self.n", "n: ClassVar[int] = 0"),
        "study.py": "from lab import Leads\nLeads.n = #\n" + END,
    },
    "a private attribute": {
        "study.py": leads("return self._n", "_n: int = 0") + "one = Leads()\none._n = #\nplan(one)"
    },
    "a setting that repr hides": {
        "study.py": "from pydantic import Field" + leads("return self.n", "n: int = Field(#, repr=False)") + END
    },
    "the order of a mapping": {
        "study.py": leads("return next(iter(self.of.values()))", "of: dict")
        + "plan(Leads(of=dict(sorted({'a': 1, 'b': 2}.items(), reverse=# > 1))))"
    },
    "a base class": {
        "base.py": "class Mixin:\n    def n(self): return #",
        "study.py": "from base import Mixin" + leads("return self.n()").replace("(Rep", "(Mixin, Rep") + END,
    },
    "a partial": {"study.py": "f = functools.partial(max, #, 0)" + leads("return f()") + END},
    "a cached function": {"lab.py": "@functools.cache\ndef f(): return #" + leads("return f()"), "study.py": LAB},
    "a decorator's argument": {
        "study.py": "def times(k): return lambda f: functools.wraps(f)(lambda: k * f())\n@times(#)\ndef f(): return 1"
        + leads("return f()")
        + END
    },
    "a library's decorator": {
        "study.py": "import contextlib\n@contextlib.contextmanager\ndef f(): yield #"
        + leads("with f() as n: return n")
        + END
    },
    "a dataclass": {
        "lab.py": "import dataclasses\n@dataclasses.dataclass\nclass C:\n    n: int = #" + leads("return C().n"),
        "study.py": LAB,
    },
    "an object with a property": {
        "study.py": "class C:\n    @property\n    def n(self): return #\nc = C()" + leads("return c.n") + END
    },
    "an enum": {"study.py": "import enum\nclass E(enum.Enum): A = #" + leads("return E.A.value") + END},
    "an array": {"study.py": "import numpy\nW = numpy.zeros(5000)\nW[2500] = #" + leads("return int(W.sum())") + END},
    "code from a text": {"study.py": "exec('def f(): return #')" + leads("return f()") + END},
    "a library that a module changes": {
        "patches.py": "import decimal\ndecimal.DefaultContext.prec = #",
        "lab.py": "import decimal, patches" + leads("return decimal.DefaultContext.prec"),
        "study.py": LAB,
    },
    "a Path setting": {
        "w.txt": "#",
        "study.py": leads(READS.format("self.file"), "file: Path") + "plan(Leads(file='w.txt'))",
    },
    "a Path setting's default": {
        "w.txt": "#",
        "study.py": leads(READS.format("self.file"), "file: Path = 'w.txt'") + END,
    },
    "a text setting": {"w.txt": "#", "study.py": leads(READS.format("self.file"), "file: str = 'w.txt'") + END},
    "a file among options": {
        "a/w.txt": "#",
        "study.py": leads(READS.format("self.of['w'][0]"), "of: dict = {'w': [os.path.abspath('a/w.txt')]}") + END,
    },
    "a file that the method names": {"w.txt": "#", "study.py": leads(READS.format("'w.txt'")) + END},
    "a file whose name is built": {
        "a/fold_3.txt": "#",
        "study.py": leads(READS.format("f'a/fold_{self.fold}.txt'"), "fold: int = 3") + END,
    },
    "a name from format()": {"f3.txt": "#", "study.py": leads(READS.format("'f{}.txt'.format(3)")) + END},
    "a name from %": {"a/f03.txt": "#", "study.py": leads(READS.format("'a/f%02d.txt' % 3")) + END},
    "a name from expandvars": {"w.txt": "#", "study.py": leads(READS.format("os.path.expandvars('./$FILE')")) + END},
    "a file of the same stem": {
        "a/m.pt": "",
        "a/m.json": "#",
        "study.py": leads(READS.format("self.file.with_suffix('.json')"), "file: Path = Path('a/m.pt')") + END,
    },
    "a file named like the module": {
        "lab.json": "#",
        "lab.py": leads(READS.format("Path(__file__).with_suffix('.json')")),
        "study.py": LAB,
    },
    "a file that another names": {
        "c.json": '{"stats": "a/g.txt"}',
        "a/g.txt": "#",
        "study.py": leads(READS.format("json.load(open(self.config))['stats']"), "config: str = 'c.json'") + END,
    },
    "a path that the method adds": {
        "third/vendored.py": "N = #",
        "study.py": leads("sys.path.append(os.path.abspath('third'))\nimport vendored\nreturn vendored.N") + END,
    },
    "torch.hub": {
        "repository/hubconf.py": "def n(): return #",
        "study.py": leads("import torch\nreturn torch.hub.load('repository', 'n', source='local')") + END,
    },
    "a variable that is only named like a secret": {"study.py": leads("return int(os.environ['PATCH_TOKEN'])") + END},
    "a library that the study's import patches": {
        "patches.py": "import pywt\npywt.patched = lambda: #",
        "study.py": "import patches" + leads("import pywt\nreturn pywt.patched()") + END,
    },
    "a model that the study's import registers": {
        "nets.py": "import timm\n@timm.models.register_model\ndef lab_net(**options): return #",
        "study.py": "import nets" + leads("import timm\nreturn timm.models.model_entrypoint('lab_net')()") + END,
    },
    "a folder that is listed": {
        "a/x": "#",
        "study.py": leads("return sum(int(f.read_text()) for f in Path('a').iterdir())") + END,
    },
    "a file that a variable names": {"w.txt": "#", "study.py": leads(READS.format("os.environ['FILE']")) + END},
    "an installed package": {
        f"{PACKAGE}/__init__.py": "def f(): return #",
        f"{PACKAGE}-1.dist-info/METADATA": "Name: labkit\nVersion: 1.#",
        "study.py": "import labkit" + leads("return labkit.f()") + END,
    },
    "an installed package, imported in the method": {
        f"{PACKAGE}/__init__.py": "N = #",
        "study.py": leads("import labkit\nreturn labkit.N") + END,
    },
}


def with_number(folder, files, number, **more):
    variables = {"LEADS": str(number), "LAB_LEADS": str(number), "PATCH_TOKEN": str(number), "FILE": "w.txt"}
    filled = {name: text.replace("#", str(number)) for name, text in files.items()}
    return planned(folder, filled, variables, [str(number)], **more)


@pytest.fixture(autouse=True)
def decimal_as_it_was(monkeypatch):
    monkeypatch.setattr(decimal.DefaultContext, "prec", 28)


@pytest.mark.filterwarnings("ignore:Overwriting lab_net")
@pytest.mark.parametrize("way", WAYS)
def test_what_changes_the_output_changes_the_id_and_nothing_else_does(tmp_path, way):
    one, two, again = (with_number(tmp_path / "project", WAYS[way], number) for number in (1, 2, 1))
    moved = with_number(tmp_path / "moved", WAYS[way], 1)
    assert (one.output, two.output) == (1, 2)
    assert one.node.id != two.node.id
    assert one.node.id == again.node.id
    assert one.node.id == moved.node.id or way == "a file among options"  # whose setting holds the path as text


AS_FILES = ("site-", "third", "repository")  # the driver has not loaded these, so an edit fails the step instead
WORKER = """
import sys
from orchestrator.engine.shipment import unpacked
print(unpacked(sys.stdin.buffer.read()).component.compute(None, 100))
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_worker_computes_what_the_driver_hashed_although_the_files_have_been_edited(tmp_path, way):
    found = with_number(
        tmp_path / "project", WAYS[way], 2, then=lambda plan, node: packed(node.step, plan.shipment(node))
    )
    write(
        tmp_path / "project",
        {name: "raise SystemExit" for name in WAYS[way] if name.endswith(".py") and not name.startswith(AS_FILES)},
    )
    assert subprocess.check_output([sys.executable, "-c", WORKER], input=found.then, cwd=ROOT) == b"2\n"


SAME = """
import logging
log = logging.getLogger(__name__)
{}
def {helper}({argument}):
    {doc}
    {variable} = 2 * {argument}
    if {variable} < 0:
        raise ValueError(f"{message} {{{variable}}}")
    return {variable}
""" + leads(
    "with open(self.trace, 'a') as file:\n    file.write('called')\nlog.debug('here')\nreturn {helper}(1)",
    "trace: str = 'calls.txt'\ndef describe(self): return '{words}'",
)


def test_prose_names_other_definitions_and_a_file_that_is_only_written_leave_the_id_alone(tmp_path):
    texts = [
        SAME.format("", helper="f", argument="x", doc="", variable="y", message="Bad", words="a"),
        SAME.format(
            "OTHER = 1\n\n# A comment.", helper="g", argument="x", doc='"Why."', variable="z", message="No", words="b"
        ),
    ]
    first, second = (planned(tmp_path / "project", {"lab.py": text, "study.py": LAB}) for text in texts)
    assert (tmp_path / "project/calls.txt").read_text() == "called" * 2
    assert first.node.id == second.node.id


def generated_project(draw, numbers):
    """A chain of ways in which a number reaches the component. Each of `numbers` is in one link, used or not."""
    files, use = {}, "0"
    for at, number in enumerate(numbers):
        value, name = f"({use}) * 7 + {number}" if draw.random() < 0.8 else str(number), f"x{at}"
        links = [
            (f"{name} = {value}", name),
            (f"def {name}(): return {value}", f"{name}()"),
            (f"def {name}(n={value}): return n", f"{name}()"),
            (f"{name} = (lambda n: lambda: n)({value})", f"{name}()"),
            (f"{name} = {{}}\n{name}['a'] = lambda: {value}", f"{name}['a']()"),
            (f"class {name}:\n    n = 0\n{name}.n = {value}", f"{name}.n"),
            (f"class {name}:\n    @staticmethod\n    def n(): return {value}", f"{name}.n()"),
            (f"class {name}:\n    def __call__(self): return [{value} for _ in 'a'][0]", f"{name}()()"),
            (f"@functools.lru_cache\ndef {name}(): return {value}", f"{name}()"),
            (f"def {name}(): return ({use}) + int(open('{name}.txt').read())", f"{name}()"),
        ]
        text, use = draw.choice(links)
        files[f"{name}.txt"] = str(number)
        files[f"m{at}.py"] = (
            "import functools\n" + "".join(f"import m{n}\nfrom m{n} import *\n" for n in range(at)) + text
        )
        use = draw.choice([use, f"m{at}.{use}"])
    imports = "".join(f"import m{n}\nfrom m{n} import *\n" for n in range(len(numbers)))
    return files | {"study.py": imports + leads(f"return {use}") + END}


@pytest.mark.parametrize("seed", range(40))
def test_whenever_an_edit_changes_a_generated_components_output_its_id_changes(tmp_path, seed):
    numbers = [random.Random(seed + at).randrange(7) for at in range(2 + seed % 4)]
    edits = [[number + (at == place) for at, number in enumerate(numbers)] for place in range(-1, len(numbers))]
    first, *others = (planned(tmp_path / "p", generated_project(random.Random(seed), edit)) for edit in edits)
    assert any(other.output != first.output for other in others)
    assert all(other.node.id != first.node.id for other in others if other.output != first.output)


def run_it(plan, node):
    finish(plan, plan.to_run([node.step]))


def test_keep_stale_accepts_no_edit_of_the_users_and_keep_edited_does(tmp_path):
    files = WAYS["the environment"]
    with_number(tmp_path / "project", files, 1, then=run_it)
    refused = with_number(tmp_path / "project", files, 2, keep_stale=True).node
    assert (refused.result, refused.stale) == (None, "your Leads changed (N)")
    kept = with_number(tmp_path / "project", files, 2, keep_edited=["Leads"]).node
    assert (kept.result.facts["output"], kept.kept) == (1, ("--keep-edited Leads",))


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_file_that_changes_after_planning_gives_no_result(tmp_path, when):
    def change_and_run(plan, node):
        def change(*_):
            (tmp_path / "project/w.txt").write_text("2")

        change() if when == "before" else None
        finish(plan, [node], on_change=change)

    node = with_number(tmp_path / "project", WAYS["a text setting"], 1, then=change_and_run).node
    assert node.state == "failed" and "w.txt has changed since the study was planned" in node.cause


def test_a_patch_in_the_study_file_is_refused_since_no_worker_runs_that_file(tmp_path):
    with pytest.raises(InputError, match=r"pywt\.patched.*a file of its own"):
        planned(tmp_path / "project", {"study.py": "import pywt\npywt.patched = lambda: 1" + leads("return 1") + END})


def test_a_module_that_is_edited_after_python_loaded_it_is_refused(tmp_path):
    edit = "from lab import Leads\nPath('lab.py').write_text(Path('lab.py').read_text().replace('1', '2'))\n"
    with pytest.raises(InputError, match=r"lab\.py is not the code that Python loaded"):
        planned(tmp_path / "project", {"lab.py": leads("return 1"), "study.py": edit + END})


def test_a_study_file_that_is_edited_while_it_waits_keeps_the_id_of_what_runs(tmp_path):
    edit = "Path(__file__).write_text(Path(__file__).read_text().replace('return ' + '1', 'return 2'))\n"
    waited = planned(tmp_path / "project", {"study.py": leads("return 1") + edit + END})
    assert waited.node.id == planned(tmp_path / "project", {"study.py": leads("return 1") + END}).node.id
