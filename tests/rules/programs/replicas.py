"""Usage: replicas.py FOLDER [NAME...]. Runs each scenario on two gloo ranks, under a watch of its own.

A faulty scenario marks the line to blame with `# blame`. Each rank saves its report as NAME.RANK.json.
"""

import contextlib
import copy
import os
import re
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.algorithms.join import Join
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gradblame.kinds.catalog import lesson
from gradblame.report.codec import to_json
from gradblame.session.session import Session
from gradblame.settings import Options

rank = 0


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh())
        self.head = nn.Linear(8, 3)

    def encode(self, x):
        return self.body(x)

    def forward(self, x):
        return self.head(self.encode(x))


def batches(count=8):
    generator = torch.Generator().manual_seed(rank)
    return enumerate(torch.randn(count, 5, 4, generator=generator), 1)


def sgd(*parts, lr=0.1):
    return torch.optim.SGD(
        [p for part in parts for p in (part.parameters() if isinstance(part, nn.Module) else [part])], lr
    )


def fit(model, optimizer, steps=8, before_update=lambda step: None, after_update=lambda step: None):
    for step, x in batches(steps):
        optimizer.zero_grad()
        (model(x) - 1).square().mean().backward()
        before_update(step)
        optimizer.step()
        after_update(step)


def average(tensors):
    with torch.no_grad():
        for tensor in tensors:
            dist.all_reduce(tensor)
            tensor /= 2


def gradients(*modules):
    return [p.grad for module in modules for p in module.parameters()]


# Faults.


def bug_inner_model():
    net = Net()
    model = DDP(net)
    optimizer = sgd(model)
    for _, x in batches():
        optimizer.zero_grad()
        out = net(x)  # blame
        out.square().mean().backward()
        optimizer.step()


def bug_wrapper_thrown_away():
    net = Net()
    DDP(net)
    fit(lambda x: net(x), sgd(net))  # blame


def bug_method_of_the_module_from_step_137():
    model = DDP(Net())
    optimizer = sgd(model, lr=0.01)
    for step, x in batches(150):
        optimizer.zero_grad()
        if step < 137:  # noqa: SIM108 (two lines)
            out = model(x)
        else:
            out = model.module.encode(x)  # blame
        out.square().mean().backward()
        optimizer.step()


def bug_bypass_in_a_closure():
    model = DDP(Net())
    optimizer = sgd(model)
    for _, x in batches():

        def closure(x=x):
            optimizer.zero_grad()
            model.module(x).square().mean().backward()  # blame

        optimizer.step(closure)


def bug_bypass_with_updates_by_hand():
    model = DDP(Net())
    for _, x in batches():
        model.zero_grad()
        model.module(x).square().mean().backward()  # blame
        with torch.no_grad():
            for p in model.parameters():
                p -= 0.1 * p.grad


def bug_leftover_batch_under_no_sync_at_step_34():
    model = DDP(Net())
    optimizer = sgd(model, lr=0.01)
    for _epoch in range(2):
        for index, x in batches(67):
            with model.no_sync() if index % 2 else contextlib.nullcontext():  # blame
                model(x).square().mean().backward()
            if index % 2 == 0 or index == 67:
                optimizer.step()
                optimizer.zero_grad()


def bug_flag_left_off():
    model = DDP(Net())
    model.require_backward_grad_sync = False
    fit(lambda x: model(x), sgd(model))  # blame


def bug_gradients_scaled_by_a_local_figure():
    model = DDP(Net())

    def rescale(_):
        for p in model.parameters():
            p.grad.div_(3 + rank)  # blame

    fit(model, sgd(model), before_update=rescale)


def bug_scheduler_on_one_rank_from_step_4():
    model = DDP(Net())
    optimizer = sgd(model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3)
    for _, x in batches():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()  # blame
        if rank == 0:
            scheduler.step()


def bug_checkpoint_loaded_on_one_rank():
    saved = Net().state_dict()
    model = DDP(Net())
    if rank == 0:
        model.module.load_state_dict(saved)  # blame
    fit(model, sgd(model))


def bug_temperature_outside():
    model = DDP(Net())
    scale = nn.Parameter(torch.ones(()))
    optimizer = torch.optim.SGD([*model.parameters(), scale], lr=0.1)  # blame

    def forward(x):
        out = model(x)
        dist.all_gather([torch.empty_like(out), torch.empty_like(out)], out.detach())
        return out * scale

    fit(forward, optimizer)


def bug_projector_outside():
    model = DDP(Net())
    projector = nn.Linear(3, 2)  # blame
    fit(lambda x: projector(model(x)), sgd(model, projector))


def bug_discriminator_outside():
    generator = DDP(Net())
    critic = nn.Linear(3, 1)  # blame
    own = sgd(critic)

    def train_critic(step):
        own.zero_grad()
        critic(torch.full((3,), step + rank / 2)).sigmoid().sum().backward()
        own.step()

    fit(lambda x: critic(generator(x)), sgd(generator), after_update=train_critic)


def bug_head_replaced_after_wrapping():
    model = DDP(nn.Sequential(nn.Linear(4, 8)))
    model.module.append(nn.Linear(8, 2))  # blame
    fit(model, sgd(model))


def bug_unfrozen_after_wrapping_at_step_31():
    net = Net()
    net.body.requires_grad_(False)
    model = DDP(net)  # blame
    fit(model, sgd(model, lr=0.01), 45, after_update=lambda step: net.requires_grad_(True) if step == 30 else None)


def bug_average_of_a_copy():
    net = Net()

    def exchange(_):
        for p in net.parameters():
            dist.all_reduce(p.grad / 2)  # blame

    fit(net, sgd(net), before_update=exchange)


def bug_flat_average_never_copied_back():
    net = Net()
    fit(net, sgd(net), before_update=lambda _: dist.all_reduce(parameters_to_vector(gradients(net))))  # blame


def bug_average_after_the_update():
    net = Net()
    fit(net, sgd(net), after_update=lambda _: [dist.all_reduce(each) for each in gradients(net)])  # blame


def bug_reduced_to_one_rank():
    net = Net()
    fit(net, sgd(net), before_update=lambda _: [dist.reduce(each, 0) for each in gradients(net)])  # blame


def bug_average_leaves_out_the_head():
    net = Net()
    fit(net, sgd(net), before_update=lambda _: [dist.all_reduce(each) for each in gradients(net.body)])  # blame


def bug_flat_average_leaves_out_the_head():
    net = Net()

    def exchange(_):
        flat = parameters_to_vector(gradients(net.body))
        dist.all_reduce(flat)  # blame
        vector_to_parameters(flat / 2, gradients(net.body))

    fit(net, sgd(net), before_update=exchange)


def bug_start_never_broadcast():
    torch.manual_seed(rank)
    net = Net()  # blame
    fit(net, sgd(net), before_update=lambda _: average(gradients(net)))


# Look-alikes.


def fine_accumulation_with_evaluation_past_the_wrapper():
    model = DDP(Net(), gradient_as_bucket_view=True)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    optimizer = torch.optim.Adam(model.parameters())
    for index, x in batches(90):
        with model.no_sync() if index % 2 else contextlib.nullcontext():
            loss = model(x).square().mean()
            loss.backward()
        with torch.no_grad():
            model.module(x)
            dist.all_reduce(loss.detach().repeat(3))
        if index % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()


def fine_second_use_past_the_wrapper():
    model = DDP(Net())
    fit(lambda x: model(x) + model.module.encode(-x).mean(), sgd(model))


def fine_average_by_hand():
    net = Net()
    fit(net, sgd(net), before_update=lambda _: average(gradients(net)))


def fine_bypass_with_average_by_hand():
    model = DDP(Net())
    fit(model.module, sgd(model), before_update=lambda _: average(gradients(model)))


def fine_outside_but_averaged_by_hand():
    model, projector = DDP(Net()), nn.Linear(3, 2)
    fit(lambda x: projector(model(x)), sgd(model, projector), before_update=lambda _: average(gradients(projector)))


def fine_local_sgd_with_a_long_period_that_ends_midway():
    model = DDP(Net())
    optimizer, averager = sgd(model, lr=0.01), PeriodicModelAverager(period=47, warmup_steps=46)
    with model.no_sync():
        fit(model, optimizer, 110, after_update=lambda _: averager.average_parameters(model.parameters()))


def fine_local_sgd_after_every_step():
    net = Net()
    fit(net, sgd(net), after_update=lambda _: average(net.parameters()))


def fine_federated_rounds_with_fresh_optimizers():
    net = Net()
    for _ in range(3):
        fit(net, sgd(net))
        state = copy.deepcopy(net.state_dict())
        average(state.values())
        net.load_state_dict(state)


def fine_soup_at_the_end():
    model = DDP(Net())
    fit(model.module, sgd(model))
    average(model.parameters())


def fine_elastic_averaging():
    net = Net()

    def pull(_):
        with torch.no_grad():
            for p in net.parameters():
                centre = p.clone()
                average([centre])
                p.lerp_(centre, 0.3)

    fit(net, sgd(net), after_update=pull)


def fine_head_with_a_seed_of_its_own():
    trunk = DDP(Net())
    torch.manual_seed(100 + rank)
    head = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 2))
    fit(lambda x: head(trunk(x)), sgd(trunk, head))


def fine_head_of_another_size():
    trunk = DDP(Net())
    head = nn.Sequential(nn.Linear(3, 6), nn.Linear(6, 2 + rank))
    fit(lambda x: head(trunk(x)), sgd(trunk, head))


def fine_head_with_an_optimizer_of_its_own():
    trunk, head = DDP(Net()), nn.Linear(3, 2)
    own = sgd(head)
    fit(lambda x: head(trunk(x)), sgd(trunk), after_update=lambda _: (own.step(), own.zero_grad()))


def fine_each_rank_picks_one_of_two_heads():
    trunk, heads = DDP(Net()), nn.ModuleList([nn.Linear(3, 2), nn.Linear(3, 2)])
    fit(lambda x: heads[rank](trunk(x)), sgd(trunk, heads))


def fine_head_that_the_wrapper_is_told_to_ignore():
    net = Net()
    DDP._set_params_and_buffers_to_ignore_for_model(net, ["head.weight", "head.bias"])
    model = DDP(net)
    fit(model, sgd(model))


def fine_silenced():
    model = DDP(Net())
    head = nn.Linear(3, 2)  # gradblame: ignore[split-replicas]
    fit(lambda x: head(model(x)), sgd(model, head))


def fine_ensemble():
    net = Net()
    fit(net, sgd(net), after_update=lambda _: dist.all_reduce(torch.ones(3)))


def fine_a_group_for_each_rank():
    model = DDP(Net(), process_group=[dist.new_group([each]) for each in (0, 1)][rank])
    fit(model, sgd(model))


def fine_uneven_inputs():
    model = DDP(Net())
    optimizer = sgd(model)
    for _ in range(2):
        with Join([model]):
            fit(model, optimizer, 4 + 2 * rank)


def fine_sharded_optimizer():
    model = DDP(Net())
    fit(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))


def fine_tensor_parallel():
    net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))
    parallelize_module(net, init_device_mesh("cpu", (2,)), {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fit(net, sgd(net))


def fine_tensor_parallel_by_hand():
    torch.manual_seed(rank)
    up, down = nn.Linear(4, 5), nn.Linear(5, 4, bias=False)
    nn.init.zeros_(up.bias)

    def forward(x):
        # The activations happen to have the shape of a weight.
        part = down(up(x).relu())
        total = part.detach().clone()
        dist.all_reduce(total)
        return part + (total - part.detach())

    fit(forward, sgd(up, down))


def fine_compiled():
    model = DDP(Net())
    fit(torch.compile(model, backend="aot_eager"), sgd(model))


def lesson_failing(heading="Failing"):
    code = re.search(f"## {heading}\n\n```python\n(.*?)```", lesson("split-replicas"), re.DOTALL)[1]
    exec(compile(re.sub(r"dist.init_process_group.*", "", code), "<stdin>", "exec"), {})


def lesson_fixed():
    lesson_failing("Fixed")


def main(folder, *names):
    global rank
    # Once for both ranks: the first optimizer imports the compiler.
    sgd(nn.Linear(1, 1))
    child = os.fork()
    rank = int(not child)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    for name in names or [name for name in globals() if name.startswith(("bug_", "fine_", "lesson_"))]:
        torch.manual_seed(0)
        session = Session(Options(script=__file__))
        session.start()
        globals()[name]()
        Path(folder, f"{name}.{rank}.json").write_text(to_json(session.finish(None)))
    dist.barrier()
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
