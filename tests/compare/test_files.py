import gzip
import json
import random
import sys
import tracemalloc
import zlib
from pathlib import Path

import pytest
import torch
from recordings import PAIRS, Pair, record_text

from gradblame.compare import files
from gradblame.compare.comparison import compare
from gradblame.compare.display import format_comparison, render_comparison
from gradblame.compare.files import RecordingError, read_recording
from gradblame.frontends import cli

# Written by the first release of the format. Never write it again: add another beside it.
RELEASED = Path(__file__).parent / "released" / "version-1.rec"
PROGRAM = """
import torch

def wave(*shape):
    return torch.arange(1.0, 1 + torch.Size(shape).numel(), dtype=torch.float64).square().sin().view(shape).float()

model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1, bias=False))
model.load_state_dict({name: wave(*weight.shape) for name, weight in model.named_parameters()})
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for batch in wave(2, 5, 3):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
"""


def content():
    return json.loads(gzip.decompress(RELEASED.read_bytes()))


def refusal(tmp_path, data):
    path = tmp_path / "bad.rec"
    path.write_bytes(data if isinstance(data, bytes) else gzip.compress(json.dumps(data).encode()))
    with pytest.raises(RecordingError) as caught:
        read_recording(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_recording_of_the_first_release_still_compares_with_a_new_one(tmp_path):
    released = read_recording(RELEASED)
    result = compare(released, record_text(tmp_path / "train.py", PROGRAM))
    assert (result.outcome, len(result.steps)) == ("same", 2)
    assert all(module.output < 1e-5 for module in result.modules)
    finding = compare(released, record_text(tmp_path / "train.py", PROGRAM.replace("Tanh", "Sigmoid"))).finding
    assert (finding.stage, finding.names, finding.blame.line) == ("forward", ["Sequential.1"], 7)


def test_keys_that_a_later_release_adds_are_skipped(tmp_path):
    data = content()
    data["more"] = data["processes"][0]["steps"][0]["more"] = [1]
    (tmp_path / "later.rec").write_bytes(gzip.compress(json.dumps(data).encode()))
    assert read_recording(tmp_path / "later.rec") == read_recording(RELEASED)


def test_a_newer_version_is_refused(tmp_path):
    assert "newer gradblame (version 2; this one reads 1)" in refusal(tmp_path, content() | {"version": 2})


@pytest.mark.parametrize("kept", [2, 10, 500, -1])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kept):
    assert "cut short" in refusal(tmp_path, RELEASED.read_bytes()[:kept])


def test_one_wrong_bit_is_noticed(tmp_path):
    data = RELEASED.read_bytes()
    for at in range(12, len(data), len(data) // 40):
        assert "record it again" in refusal(tmp_path, data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])


@pytest.mark.parametrize(
    "data", [b"", b"PK\x03\x04", b'{"schema": 1}', gzip.compress(b"[" * 100_000), {"schema": 1}, [1]], ids=range(6)
)
def test_another_kind_of_file_is_refused(tmp_path, data):
    assert "not a recording" in refusal(tmp_path, data)


def test_a_file_that_unpacks_to_more_than_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 1 << 20)
    assert "larger than the limit of 1 MiB" in refusal(tmp_path, gzip.compress(b" " * (2 << 20)))


@pytest.mark.parametrize(
    ("item", "limit"),
    [(b"[],", "lists and objects"), (b"{},", "lists and objects"), (b"0,", "items"), (b'"a",', "strings")],
)
def test_a_small_file_that_would_fill_the_memory_is_refused_before_it_is_parsed(tmp_path, item, limit):
    packer = zlib.compressobj(1, wbits=31)
    data = packer.compress(b'{"format":"gradblame recording","version":1,"processes":[') + packer.flush(
        zlib.Z_FULL_FLUSH
    )
    data += (packer.compress(item * 1_000_000) + packer.flush(zlib.Z_FULL_FLUSH)) * 60
    tracemalloc.start()
    try:
        said, (_, peak) = refusal(tmp_path, data), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "over the limit of" in said and said.endswith(limit) and peak < 100 << 20


def test_a_recording_that_could_not_be_read_is_not_written(monkeypatch):
    recording = read_recording(RELEASED)
    monkeypatch.setitem(files._MOST_PARTS, "items", (b",", 1, 100))
    with pytest.raises(RecordingError, match="would be over the limit of 100 items; record fewer --steps"):
        files.to_bytes(recording)


def test_a_real_recording_reaches_the_limit_of_bytes_first():
    for path in RELEASED.parent.rglob("*.rec"):
        text = gzip.decompress(path.read_bytes())
        for marks, each, most in files._MOST_PARTS.values():
            assert sum(map(text.count, marks)) / each / most < len(text) / files.MOST_BYTES


def test_two_recordings_in_one_file_are_refused(tmp_path):
    assert "more follows its end" in refusal(tmp_path, RELEASED.read_bytes() * 2)


@pytest.mark.parametrize(("error", "said"), [(MemoryError, "out of memory"), (KeyError, "internal error (KeyError at")])
@pytest.mark.parametrize("part", ["files.decoded", "comparison.match", "display.aligned", "display.fill"])
def test_a_failure_of_diff_itself_is_one_line_and_never_means_different(
    part, error, said, tmp_path, monkeypatch, capsys
):
    def fail(*args, **kwargs):
        raise error

    monkeypatch.delenv("GRADBLAME_RAISE")
    monkeypatch.setattr(f"gradblame.compare.{part}", fail)
    monkeypatch.setattr(cli, "leave", sys.exit)
    monkeypatch.setattr(sys, "argv", ["gradblame", "diff", "--html", str(tmp_path / "a.html"), *[str(RELEASED)] * 2])
    with pytest.raises(SystemExit) as caught:
        cli.main()
    shown = capsys.readouterr()
    assert (caught.value.code, shown.out, shown.err.count("\n")) == (2, "", 1) and said in shown.err


def test_wrong_content_is_refused_or_compared_and_never_crashes(tmp_path):
    draw, released, refused = random.Random(0), read_recording(RELEASED), 0
    for _ in range(200):
        holder, key = {"all": content()}, "all"
        data = holder[key]
        while isinstance(inner := holder[key], dict | list) and inner and (key == "all" or draw.random() < 0.93):
            keys = list(inner) if isinstance(inner, dict) else range(len(inner))
            holder, key = inner, "processes" if key == "all" else draw.choice(keys)
        holder[key] = draw.choice([None, -1, 0, 1, 10**6, 1e100, 1e-300, -0.5, float("nan"), "<b>\x1b", [], [0], True])
        (tmp_path / "odd.rec").write_bytes(gzip.compress(json.dumps(data).encode(), 1))
        try:
            odd = read_recording(tmp_path / "odd.rec")
        except RecordingError:
            refused += 1
            continue
        for result in (compare(released, odd), compare(odd, released)):
            assert "\x1b" not in format_comparison(result) and "<b>\x1b" not in render_comparison(result)
    assert 50 < refused < 190


@pytest.mark.parametrize("path", sorted(RELEASED.parent.glob("*/*.rec")), ids=lambda path: path.stem)
def test_a_released_recording_is_the_same_as_a_new_one_of_its_program(path, tmp_path):
    """Each is of the old program of the pair with its name. They hold the random numbers of torch 2.13."""
    if not torch.__version__.startswith("2.13"):
        assert compare(read_recording(path), read_recording(path)).outcome == "same"
        return
    pair = Pair.read(PAIRS / f"{path.stem}.py")
    for name, text in pair.helpers.items():
        (tmp_path / name).write_text(text)
    result = compare(read_recording(path), record_text(tmp_path / "old.py", pair.old))
    assert result.outcome == "same", format_comparison(result)
