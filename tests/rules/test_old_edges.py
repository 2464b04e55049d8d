"""The search for edges into an old graph, on journals that are written by hand."""

import torch

from gradblame.compat.nodes import next_sequence, sequence
from gradblame.kinds.crashes.rules.old_edges import EarlierPasses
from gradblame.ledger.journal import Journal
from gradblame.ledger.records import Pass
from gradblame.source.sites import Locator


def add_pass(journal, root, line, keeps_graph=False):
    locator = Locator()
    stack = locator.stack_of_site(locator.site(compile("a.b = c.d", "train.py", "exec"), line))
    record = Pass(journal.pass_count, stack, 0, next_sequence(), sequence(root.grad_fn), keeps_graph, True)
    record.finished = True
    journal.add_pass(record)
    return record


def test_an_unmarked_node_belongs_to_the_first_pass_that_could_have_run_it():
    journal, weight = Journal(), torch.ones((), requires_grad=True)
    first, second = weight.exp(), weight.sin()
    add_pass(journal, first, 0)
    own = add_pass(journal, second, 2)
    third = weight.cos()
    passes = EarlierPasses(journal, add_pass(journal, third, 4), must_keep_graph=False)
    assert (passes.of(second.grad_fn), passes.is_certain(second.grad_fn)) == (own, True)
    assert passes.of(third.grad_fn) is None
    # Either pass may have reached the oldest node.
    assert not passes.is_certain(first.grad_fn)


def test_a_pass_that_kept_its_graph_freed_nothing():
    journal, loss = Journal(), torch.ones((), requires_grad=True).exp()
    kept, current = add_pass(journal, loss, 0, keeps_graph=True), add_pass(journal, loss, 2)
    assert EarlierPasses(journal, current, must_keep_graph=False).of(loss.grad_fn) is None
    assert EarlierPasses(journal, current, must_keep_graph=True).of(loss.grad_fn) is kept
