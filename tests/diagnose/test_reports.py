"""Whole reports, as the user reads them."""

import re
from pathlib import Path

import pytest
from scripts import run_script
from support import assert_snapshot

from gradblame.render.terminal import format_finding

ROOT = Path(__file__).parents[2]
LIBRARIES = {"reversible_skip": "memcnn", "spiking_unet": "spikingjelly"}
ONE_OF_EACH_STORY = """
    classic/chained-networks-retained classic/reversible-skip-hook classic/spiking-unet-plain classic/detached-skip
    classic/uninitialised-probe faulty/deblurring-gan faulty/generator-with-latent-recovery faulty/mixture-density-fit
    faulty/recommender-with-joined-table faulty/policy-gradient-with-replay faulty/gan-on-sine-curves
    faulty/momentum-contrast-queue faulty/optical-flow-pyramid faulty/word-model-plain-sgd
    faulty/dropout-in-a-layer-list faulty/binned-coordinate-regression faulty/restoration-with-denoiser-preview
    faulty/heat-equation-column-derivative faulty/gaussian-latent-autoencoder faulty/sparsity-penalty-on-data
    faulty/new-head-after-the-optimizer faulty/adapter-inside-frozen-block faulty/dehazing-with-lightness-loss
    faulty/scan-slice-segmentation faulty/annealed-noise-level-goes-negative faulty/depth-trainer-step-outputs
    faulty/instance-discrimination-memory-bank faulty/preview-scaled-in-numpy faulty/fused-step-between-two-losses
    faulty/engine-with-micro-batches faulty/sensor-classifier-epoch-loop faulty/generator-gradient-left-in-critic
    faulty/memory-saving-activation faulty/melody-attention-distance-bias faulty/glider-shared-observation
    faulty/camera-pose-uncertainty-weights faulty/loan-scoring-parity-constraint
    faulty/federated-proximal-clients
""".split()


def report_of(script):
    (finding,) = run_script(script, "deep" if "activation" in str(script) else "normal").alarms
    return format_finding(finding, width=100, program=(script.name,))


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(example):
    pytest.importorskip(LIBRARIES.get(example.stem, "torch"))
    assert_snapshot(f"reports/{example.stem}", report_of(example))


@pytest.mark.parametrize("case", ONE_OF_EACH_STORY)
def test_case(case):
    assert_snapshot(f"reports/{case.partition('/')[2]}", report_of(ROOT / "tests/cases" / case / "broken.py"))


def test_the_readme_opens_with_a_real_report():
    shown = re.search(r"^error\[.*?(?=\n```)", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    assert shown[0].replace("examples/", "") == report_of(ROOT / "examples/cyclegan_typo.py")


def test_the_tutorial_shows_what_its_script_gives(tmp_path):
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    script = tmp_path / "train.py"
    script.write_text(re.search(r"```python\n(.*?)```", tutorial, re.DOTALL)[1])
    assert report_of(script) in tutorial
    script.write_text(script.read_text().replace("cell(frame, hidden)", "cell(frame, hidden).detach()"))
    assert report_of(script).partition("\n  -->")[0] in tutorial
