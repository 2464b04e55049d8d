import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import write

from gradblame.report.kinds import KINDS
from gradblame.report.model import LEVELS
from gradblame.settings import MOST_BYTES, Options, SettingsError, load_options


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project" / "deep").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project" / "deep")
    return tmp_path / "project" / "pyproject.toml"


def test_the_table_is_found_above_and_arguments_override_it(project):
    write(project, '[tool.gradblame]\nlevel = "light"\nignore = ["graph-leak"]\nlibraries = ["vendor/*"]')
    write(project.parent / "deep" / "pyproject.toml", '[project]\ndependencies = ["gradblame"]')
    assert load_options(level=None) == Options("light", ignore=("graph-leak",), libraries=("vendor/*",))
    assert load_options(level="deep").level == "deep"


def test_the_scripts_folder_counts_only_where_the_working_directory_has_no_table(project, tmp_path):
    write(tmp_path / "other" / "pyproject.toml", '[tool.gradblame]\nlevel = "deep"')
    script = str(tmp_path / "other" / "train.py")
    assert load_options(script=script).level == "deep"
    write(project, "[tool.gradblame]")
    assert load_options(script=script).level == "normal"


def test_a_broken_file_that_is_not_about_gradblame_is_passed_over(project):
    write(project, "[tool.black")
    assert load_options() == Options()


def test_a_byte_order_mark_and_crlf_are_accepted(project):
    project.write_bytes(b'\xef\xbb\xbf[tool.gradblame]\r\nlevel = "deep"\r\n')
    assert load_options().level == "deep"


BAD_FILES = {
    "did you mean 'level'": '[tool.gradblame]\nlevle = "deep"',
    "choose from level, ignore, libraries": "[tool.gradblame]\nhalt = true",
    "unknown kind 'graph_leak'; did you mean 'graph-leak'": '[tool.gradblame]\nignore = ["graph_leak"]',
    "ignore must be a list": '[tool.gradblame]\nignore = "graph-leak"',
    "libraries must be a list of strings": "[tool.gradblame]\nlibraries = [1]",
    "unknown level of type int": "[tool.gradblame]\nlevel = 3",
    "must be a table": "[tool]\ngradblame = 1",
    "not valid TOML": "[tool.gradblame",
    "nested too deeply": "[tool.gradblame]\nignore = " + "[" * 100_000,
    "too deeply": "[tool.gradblame]\n" + "a." * 400_000 + "a = 1",
    "larger than the limit of 1 MiB": "[tool.gradblame]\n" + "#" * MOST_BYTES,
}


@pytest.mark.parametrize("complaint", BAD_FILES)
def test_a_bad_file_is_named_with_its_mistake(project, complaint):
    write(project, BAD_FILES[complaint])
    with pytest.raises(SettingsError, match=f"pyproject.toml: .*{complaint}"):
        load_options()


@pytest.mark.parametrize("bad", [{"level": "loud"}, {"focus": 0}, {"focus": True}, {"steps": "3"}, {"halt": "no"}])
def test_arguments_are_checked_too(project, bad):
    with pytest.raises(SettingsError, match=next(iter(bad))):
        load_options(**bad)


PIECES = [
    b"level",
    b"ignore",
    b"libraries",
    b"=",
    b'"deep"',
    b'"graph-leak"',
    b"[",
    b"]",
    b"{",
    b"}",
    b",",
    b".",
    b"\n",
]
VALUES = [b"1", b"nan", b"9" * 5000, b"0x" + b"f" * 5000, b"1979-05-27", b'"\\n"', b"\xff", b"[[]]", b"{a=1}"]


@settings(derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([b"", b"level = ", b"ignore = ", b"libraries = "]),
    st.lists(st.sampled_from(PIECES + VALUES) | st.binary(max_size=3), max_size=6),
)
def test_any_file_gives_usable_options_or_one_line(project, start, pieces):
    project.write_bytes(b"[tool.gradblame]\n" + start + b"".join(pieces))
    try:
        options = load_options()
    except SettingsError as error:
        assert "\n" not in str(error)
    else:
        assert options.level in LEVELS and set(options.ignore) <= set(KINDS)
