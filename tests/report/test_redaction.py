"""What may be secret stays out of shared files, and what explains a fault stays in."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import event, typo_finding

from gradblame.launch.outputs import Outputs
from gradblame.render.terminal import format_finding, format_summary
from gradblame.report.baseline import Baseline
from gradblame.report.files import read_report
from gradblame.report.model import Finding, Place, Report, Run, Unchecked
from gradblame.report.picture import Box, Picture
from gradblame.report.redaction import process_name, redacted, redacted_code, redacted_text, without_arguments
from gradblame.report.remedies import Rewrite, Span

RELEASED = sorted((Path(__file__).parent / "released").glob("*/*.json"))


@pytest.mark.parametrize(
    ("program", "kept"),
    [
        ("train.py", "train.py"),
        ("train.py swordfish -t swordfish -swordfish a.b=swordfish swordfish.py 1234", "train.py ..."),
        ("-m pkg.train --db postgresql://me:swordfish@db/x", "-m pkg.train ..."),
        ("-m torch.distributed.run --nnodes 1 train.py swordfish.py", "-m torch.distributed.run ... train.py ..."),
        ("-- env TOKEN=swordfish KEY=swordfish.py python train.py", "-- env ... python train.py"),
        ("-- bash -c 'TOKEN=swordfish python train.py'", "-- bash ..."),
        ("-- python -c 'login(\"swordfish\")'", "-- python ..."),
        ("-- python3 -m pkg.train -m swordfish", "-- python3 -m pkg.train ..."),
        ("-- ./go.sh -m swordfish", "-- ./go.sh ..."),
        ("-- uv run https://me:swordfish@host/train.py", "-- uv ..."),
    ],
)
def test_only_what_was_started_is_kept(program, kept):
    assert without_arguments(shlex.split(program)) == without_arguments(kept.split()) == kept.split()


def test_a_process_that_set_its_title_is_named_without_its_arguments():
    assert process_name(["/usr/bin/python train.py --key a/swordfish"]) == "python train.py ..."


@pytest.mark.parametrize(
    "code",
    [
        'login(token="swordfish"); loss.backward()',
        "loss = fetch('me', 'swordfish').sum()",
        'fetch(auth=["swordfish"], headers={"key": "swordfish"})',
        'os.environ.get("KEY", "swordfish")',
        'cache["swordfish_SECRET_1"] = loss',
        "loss.backward()  # the password is swordfish",
        "loss.backward()#it's swordfish",
        r"""f(b"\"swordfish", r'swordfish', "#", "swordfish")""",
        'print(f"swordfish {loss.item():.3f} {{swordfish}}")',
        'print(f"{login("swordfish")} swordfish")',
        'f(x, """swordfish""")',
        'f(x, """swordfish',
        'swordfish""", x.detach())',
        'f(x, "swordfish\\',
        "x if'swordfish'in keys else y",
    ],
)
def test_strings_and_comments_are_hidden_in_code(code):
    hidden = redacted_code(code)
    assert "swordfish" not in hidden and redacted_code(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "`fetch('swordfish')` isn't `x`'s, nor the ranks' (`f(b'swordfish')`)",
        '`f("a`swordfish")` fails',
        'clients["https://me:swordfish@host"].weight',
        "the old line is `loss.backward()  # swordfish`",
        "see https://host/data?signature=swordfish",
        "net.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.weight",
        "PyTorch says: job swordfish1 (MY_SWORDFISH, s3://swordfish) failed: 'swordfish2'",
    ],
)
def test_they_are_hidden_in_names_and_sentences_too(text):
    hidden = redacted_text(text)
    assert "swordfish" not in hidden.lower() and redacted_text(hidden) == hidden


@pytest.mark.parametrize(
    "code",
    [
        'losses["G_A"] = state["encoder.layer1.0.conv2d"] ** 2 + batch.get("mask")',
        "self.log('train/loss', F.kl_div(p, q, reduction='batchmean').to('cuda:0'))",
        'return {"loss": torch.einsum("bij,bjk->bik", a, b), "lossD": getattr(net, "head")}',
    ],
)
def test_keys_and_pytorchs_own_options_are_kept(code):
    assert redacted_code(code) == code and redacted_text(f"`{code}` isn't `x`'s") == f"`{code}` isn't `x`'s"


def test_pytorchs_own_words_are_kept():
    error = "PyTorch says: derivative for aten::_fft is not implemented (CUDA, float32, MulBackward0, [4, 16])"
    assert redacted_text(error) == error
    assert redacted_text("`ScaledDotProductFlashAttentionForCpuBackward0`").count("*") == 0


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab{}#'\"\\` ", max_size=8), st.text("ab{}#'\"\\` ", max_size=8))
def test_any_literal_is_hidden_and_the_columns_after_it_stay(before, after):
    code = f"f({before!r}, {before + 'swordfish' + after!r}).backward()"
    hidden = redacted_code(code)
    assert "swordfish" not in hidden + redacted_text(f"it's `{code}`")
    assert hidden.index(".backward()") == code.index(".backward()")


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_real_report_loses_no_name_or_advice_and_is_its_own_baseline(path):
    report = read_report(path)
    saved = redacted(report)
    words = [[(f.message, f.names, f.help, f.remedies) for f in each.findings] for each in (report, saved)]
    assert words[0] == words[1] and saved.replicas == report.replicas
    assert Baseline(saved).applied_to(report).findings == Baseline(report).applied_to(saved).findings == []


def with_secret(secret):
    code = f'cache["{secret}"] = fetch("{secret}").detach()  # {secret}'
    return Finding(
        "cut-gradient",
        "warning",
        f'`fetch("{secret}")` is cut',
        Place("train.py", 3),
        [f'cache["{secret}"]'],
        [event("cut", 3, code, code, "cut here", blamed=True)],
        rerun=["--focus", "7"],
        remedies=[Rewrite(Span("train.py", 3, 0, 3, 9), f'fetch("{secret}")', "x", "why")],
        graph=Picture([Box("cut", file="train.py", line=3, code=code)], [], 1),
    )


def test_a_report_of_the_first_release_does_not_spread_its_secrets(tmp_path):
    killed = Unchecked("processes", ["python train.py --key 'a SECRET_1' SECRET_..., which was killed"])
    run = Run("normal", 1, "finished", program=["train.py", "SECRET_1"], unchecked=[killed])
    report = Report(run, [with_secret("SECRET_1")], baselined=[with_secret("SECRET_2")])
    paths = [tmp_path / name for name in ("r.json", "r.html", "r.sarif")]
    Outputs(**{path.suffix[1:]: str(path) for path in paths}).write(report)
    assert [path.name for path in paths if "SECRET" in path.read_text()] == []
    assert all("python train.py ..., which was killed" in path.read_text() for path in paths)
    [cut] = read_report(paths[0]).findings[0].events
    assert cut.code == 'cache["********"] = fetch("********").detach()' and cut.end_column == len(cut.code)
    late = replace(typo_finding(), rerun=["--focus", "7"])
    assert "SECRET" not in format_summary(report) + format_finding(late, program=run.program)


def test_a_key_that_looks_like_a_name_is_hidden_if_it_came_from_outside(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_VALUE", "hunter22")
    names = ['cache["swordfish"]', 'cache["hunter22"]', "net.MY_SECRET.bias", "net.encoder", 'cache["hidden"]']
    run = Run("normal", 1, "finished", program=["train.py", "a.b=swordfish", "MY_SECRET", "--part", "encoder"])
    found = replace(typo_finding(), names=names, notes=["PyTorch says: bad key swordfish"])
    Outputs(json=str(tmp_path / "r.json")).write(Report(run, [found]))
    [saved] = read_report(tmp_path / "r.json").findings
    assert saved.names == ['cache["*********"]', 'cache["********"]', "net.*********.bias", *names[3:]]
    assert saved.notes == ["PyTorch says: bad key *********"]
    assert Baseline(Report(run, [replace(saved, names=saved.names[:1])])).covers(replace(found, names=names[:1]))


@pytest.mark.parametrize("saved", [redacted, lambda finding: finding], ids=["now", "first-release"])
def test_a_baseline_knows_its_finding_after_the_token_has_changed(saved):
    known = Baseline(Report(Run("normal", 1, "finished"), [saved(with_secret("SECRET_1"))]))
    assert known.covers(with_secret("A_LONGER_SECRET"))
