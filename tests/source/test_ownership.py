import json
import sys

import pytest
import torch
from recorder.rig import load, watched
from support import write

import gradblame
from gradblame.source.ownership import Owner, Ownership


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("filename", "owner"),
    [
        ("train.py", Owner.USER),
        ("/elsewhere/models/net.py", Owner.USER),
        ("<stdin>", Owner.USER),
        ("<ipython-input-3-abc>", Owner.USER),
        (".venv/lib/python3.12/site-packages/memcnn/revop.py", Owner.LIBRARY),
        ("/usr/lib/python3/dist-packages/yaml/loader.py", Owner.LIBRARY),
        (torch.nn.functional.__file__, Owner.PLUMBING),
        (json.__file__, Owner.PLUMBING),
        (gradblame.__file__, Owner.PLUMBING),
        ("/var/torchinductor_me/ab/cabc.py", Owner.PLUMBING),
        ("/tmp/torch.nn.conv_propagate_x1.py", Owner.PLUMBING),
        ("train.v2.py", Owner.USER),
        ("<eval_with_key>.4", Owner.PLUMBING),
        ("", Owner.PLUMBING),
    ],
)
def test_whose_a_file_is(filename, owner):
    assert Ownership().of(filename) is owner


def test_the_script_is_the_users_wherever_it_lies(project):
    script = str(project / "site-packages" / "tool" / "train.py")
    assert (Ownership().of(script), Ownership(script=script).of(script)) == (Owner.LIBRARY, Owner.USER)


def test_a_package_that_is_linked_into_site_packages_is_a_library(tmp_path):
    link = tmp_path / "site-packages" / "layers.py"
    link.parent.mkdir()
    link.symlink_to(write(tmp_path / "cache" / "layers.py", ""))
    assert Ownership().of(str(link)) is Owner.LIBRARY


def test_pip_target_makes_only_the_files_that_it_installed_a_library(project, monkeypatch):
    write(project / "layers-1.0.dist-info" / "RECORD", "layers/core.py,sha256=x,1\ntools/export.py,,\n")
    monkeypatch.syspath_prepend(project)
    owners = [Ownership().of(name) for name in ("layers/core.py", "tools/export.py", "tools/train.py", "train.py")]
    assert owners == [Owner.LIBRARY, Owner.LIBRARY, Owner.USER, Owner.USER]


def test_an_editable_install_is_the_users_wherever_the_run_starts(project, tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    for name, root in {"mine": project, "theirs": tmp_path / "their lib"}.items():
        origin = {"url": root.as_uri(), "dir_info": {"editable": True}}
        write(site / f"{name}-1.dist-info" / "direct_url.json", json.dumps(origin))
    write(site / "damaged-1.dist-info" / "direct_url.json", "[")
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    assert Ownership().of(str(project / "net.py")) is Owner.USER
    assert Ownership().of(str(tmp_path / "their lib" / "net.py")) is Owner.USER


def test_a_library_is_named_with_its_version(project):
    site = project / "site-packages"
    write(site / "deep_layers-1.2.0.dist-info" / "RECORD", "layers/core.py,sha256=x,1\n")
    write(project / "vendor" / "nets" / "__init__.py", "")
    files = [site / "layers" / "core.py", site / "bare" / "core.py", "vendor/nets/unet.py", "vendor/duels.py"]
    assert [Ownership().package_of(str(file)) for file in files] == ["deep_layers 1.2.0", "bare", "nets", "duels"]


@pytest.mark.parametrize("glob", ["vendor", "vendor/", "vendor/*", "*/deep/*.py", "net.py"])
def test_the_libraries_setting(glob):
    owners = [Ownership([glob]).of(name) for name in ("vendor/deep/net.py", "vendored/subnet.py")]
    assert owners == [Owner.LIBRARY, Owner.USER]


@pytest.mark.parametrize(("libraries", "blamed"), [((), "vendor/layer.py"), (("vendor",), "train.py")])
def test_blame_falls_on_the_users_call_into_a_library(project, libraries, blamed):
    layer = load(write(project / "vendor" / "layer.py", "def shift(x):\n    x.add_(1)\n"))
    source = """
        def train(weight, shift):
            hidden = weight.exp()
            shift(hidden)
            hidden.backward()
    """
    script = load(write(project / "train.py", source))
    with pytest.raises(RuntimeError), watched(libraries=libraries) as session:
        script.train(torch.ones(1, requires_grad=True), layer.shift)
    (finding,) = session.result.findings
    assert finding.blame.file == blamed
    assert "vendor/layer.py" in [each.file for each in finding.events]
