"""Lightning. Every run accumulates two batches, in bfloat16, through a checkpoint."""

from functools import partial

import pytest
import torch
from integration.harness import advice, assert_blamed, assert_untouched, block, findings_of, line_at, weights
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

L = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|GPU available)")


class Automatic(L.LightningModule):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.enter, self.body, self.head = nn.Linear(8, 8), block(), nn.Linear(8, 1)
        self.memory = torch.zeros(4, 8)
        self.losses = []

    def forward(self, x):
        features = self.enter(x)
        if self.fault == "carried":
            self.memory = torch.tanh(features + self.memory)  # fault: carried
            features = self.memory
        if self.fault == "write":
            features = features.sigmoid()
            features += 1  # fault: write
        if self.fault == "cut":
            features = features.detach()  # fault: cut
        return self.head(checkpoint(self.body, features, use_reentrant=False))

    def training_step(self, batch, index):
        loss = (self(batch) - batch[:, :1]).square().mean()
        if self.fault == "nan":
            loss = loss + torch.sqrt(loss - 100)  # fault: nan
        if self.fault == "leak":
            self.losses.append(loss)  # fault: leak
        if self.fault == "no graph":
            loss = torch.tensor(loss.item())  # fault: no graph
        if self.fault == "own backward":
            loss.backward()  # fault: own backward
        if self.fault == "own step":
            self.trainer.optimizers[0].step()  # fault: own step
        self.log("loss", loss, on_epoch=True)
        return loss

    def on_before_optimizer_step(self, optimizer):
        if self.fault == "cleared":
            self.zero_grad()  # fault: cleared

    def validation_step(self, batch, index):
        self.log("validation", self(batch).mean())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


class NeverCleared(Automatic):
    def optimizer_zero_grad(self, epoch, index, optimizer):  # fault: never cleared
        pass


class Manual(L.LightningModule):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.automatic_optimization = False
        self.maker, self.judge = block(), nn.Sequential(block(), nn.Linear(8, 1))

    def training_step(self, real, index):
        maker_opt, judge_opt = self.optimizers()
        fake = checkpoint(self.maker, torch.randn_like(real), use_reentrant=False)
        if self.fault == "intruder":
            judge_loss = self.judge(fake).mean() - self.judge(real).mean()  # fault: intruder
        else:
            judge_loss = self.judge(fake.detach()).mean() - self.judge(real).mean()
        if self.fault == "early":
            maker_loss = -self.judge.float()(fake).mean()
        if self.fault == "two passes":
            self.manual_backward(fake.abs().mean())  # fault: two passes
        judge_opt.zero_grad()
        self.manual_backward(judge_loss)
        if self.fault != "two passes":
            judge_opt.step()  # fault: early
        if self.fault == "intruder":
            maker_opt.zero_grad()
        if self.fault != "early":
            maker_loss = -self.judge(fake).mean()
        self.manual_backward(maker_loss / 2)  # fault: never cleared
        if index % 2:
            maker_opt.step()
            if self.fault != "never cleared":
                maker_opt.zero_grad()
        self.log("maker", maker_loss)

    def configure_optimizers(self):
        return [torch.optim.Adam(each.parameters(), lr=0.01) for each in (self.maker, self.judge)]


@pytest.fixture
def fit(tmp_path):
    def fit(model, batches=12, **options):
        if model.automatic_optimization:
            options = {"accumulate_grad_batches": 2, "gradient_clip_val": 1.0, **options}
        options = {"precision": "bf16-mixed", "max_epochs": 2, **options}
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = L.Trainer(accelerator="cpu", default_root_dir=tmp_path, **quiet, **options)
        loader = DataLoader(torch.randn(4 * batches, 8), batch_size=4, shuffle=True)
        trainer.fit(model, loader, loader if model.automatic_optimization else None)
        return weights(model)

    return fit


@pytest.mark.parametrize("level", ["light", "normal", "deep"])
@pytest.mark.parametrize("module", [Automatic, Manual])
def test_a_correct_run_is_untouched(fit, module, level):
    assert_untouched(lambda: fit(module()), level=level)


def test_a_run_is_untouched_when_tracing_ends_inside_it(fit):
    assert_untouched(lambda: fit(Automatic(), batches=56))


@pytest.mark.parametrize(
    ("fault", "kind", "raises", "term"),
    [
        ("carried", "stale-graph", "second time", "`on_train_batch_end`"),
        ("write", "inplace-write", "inplace operation", "out of place"),
        ("cut", "cut-gradient", None, "the tensor itself"),
        ("no graph", "cut-gradient", "does not require grad", "in torch"),
        ("nan", "non-finite", None, ""),
        ("leak", "graph-leak", None, "`self.log("),
        ("own backward", "stale-graph", "second time", "`self.manual_backward"),
        ("cleared", "stale-grad", None, "Lightning clears"),
    ],
)
def test_automatic_optimization_blames_the_module(fit, fault, kind, raises, term):
    finding = assert_blamed(findings_of(lambda: fit(Automatic(fault)), raises), kind, fault)
    assert term in advice(finding)
    [fit_line] = {each.line for each in finding.events if "trainer.fit" in line_at(each)} or [None]
    assert f"line {fit_line}" not in advice(finding) and "retain_graph=True` on" not in advice(finding)


def test_an_update_inside_an_automatic_training_step(fit):
    findings = findings_of(lambda: fit(Automatic("own step"), precision="32-true"), "inplace operation")
    assert "`self.automatic_optimization = False`" in advice(assert_blamed(findings, "early-step", "own step"))


def test_an_override_that_never_clears_the_gradients(fit):
    finding = assert_blamed(findings_of(lambda: fit(NeverCleared())), "stale-grad", "never cleared")
    assert "`optimizer_zero_grad`" in advice(finding)


@pytest.mark.parametrize(
    ("fault", "kind", "raises", "term", "precision"),
    [
        ("intruder", "stale-graph", "second time", "`fake.detach()`", "bf16-mixed"),
        ("two passes", "stale-graph", "second time", "call `self.manual_backward` once", "bf16-mixed"),
        # Autocast saves a copy of each weight, which an update can't spoil.
        ("early", "early-step", "inplace operation", "`judge_opt.step()`", "32-true"),
        ("never cleared", "stale-grad", None, "`maker_opt.zero_grad()`", "bf16-mixed"),
    ],
)
def test_manual_optimization_blames_the_training_step(fit, fault, kind, raises, term, precision):
    findings = findings_of(lambda: fit(Manual(fault), precision=precision), raises)
    assert term in advice(assert_blamed(findings, kind, fault))


def test_the_trainers_own_anomaly_mode_still_works(fit):
    with pytest.warns(UserWarning, match=r"(?s)Error detected in.*# fault: nan"):
        findings = findings_of(lambda: fit(Automatic("nan"), detect_anomaly=True), "returned nan values")
    assert_blamed(findings, "non-finite", "nan")
    assert not torch.is_anomaly_enabled()


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_model_that_only_the_trainer_holds_goes_by_its_class(tmp_path, is_kept):
    def train():
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        make = partial(L.Trainer, accelerator="cpu", default_root_dir=tmp_path, max_epochs=1, **quiet)
        trainer = make() if is_kept else None
        (trainer or make()).fit(Automatic("cut"), DataLoader(torch.randn(32, 8), batch_size=4))

    assert "`Automatic.enter.weight`" in assert_blamed(findings_of(train, None), "cut-gradient", "cut").message
