import importlib


def loaded(code, folder, name, monkeypatch):
    (folder / f"{name}.py").write_text(code)
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module(name)
