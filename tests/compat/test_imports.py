import importlib
import sys
from importlib.machinery import SourceFileLoader

import pytest
from support import write

from gradblame.compat.imports import AfterImport


@pytest.fixture
def path(tmp_path, monkeypatch):
    finders = list(sys.meta_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield write(tmp_path / "awaited.py", "loader = __loader__\nvalue = 1\n")
    sys.modules.pop("awaited", None)
    assert sys.meta_path == finders


def test_each_callback_comes_once_and_the_module_sees_only_its_real_loader(path):
    seen = []
    for _ in range(2):
        AfterImport("awaited", lambda module: seen.append(module.value))
    assert seen == []
    module = importlib.reload(importlib.import_module("awaited"))
    AfterImport("awaited", lambda module: seen.append("at once"))
    assert seen == [1, 1, "at once"]
    assert type(module.loader) is type(module.__spec__.loader) is SourceFileLoader


def test_a_cancelled_callback_never_comes(path):
    seen = []
    AfterImport("awaited", seen.append).cancel()
    importlib.import_module("awaited")
    assert seen == []


def test_after_a_failed_import_it_goes_on_waiting(path):
    seen = []
    AfterImport("awaited", seen.append)
    path.write_text("raise KeyError")
    with pytest.raises(KeyError):
        importlib.import_module("awaited")
    path.write_text("")
    assert [importlib.import_module("awaited")] == seen
