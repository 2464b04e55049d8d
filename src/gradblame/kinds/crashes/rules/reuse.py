"""The facts about a pass that reaches an old graph: what has changed since the earlier pass, and how they relate."""

from __future__ import annotations

from functools import cached_property

from gradblame.compat.nodes import Node, born, made_at, operation, output_shape
from gradblame.compat.operations import MOVES, VIEWS
from gradblame.graph.walk import reach
from gradblame.kinds.crashes.rules.old_edges import EarlierPasses, OldEdge, edges_by_age
from gradblame.kinds.crashes.rules.old_tensors import OldTensors, UseSite, find_use
from gradblame.kinds.crashes.words.causes import Symptom
from gradblame.kinds.hidden_write.evidence.writes import Writes
from gradblame.ledger.records import Update
from gradblame.names.holders import Holder
from gradblame.recorder.passes import ActivePass
from gradblame.recorder.update_hooks import UpdateHooks
from gradblame.recorder.watch import Watch
from gradblame.source.flow import all_calls, always_follows, user_calls
from gradblame.source.syntax import assigned_to, source_at

_MOST_USES = 50


class Reuse:
    def __init__(
        self, watch: Watch, active: ActivePass, edges: list[OldEdge], passes: EarlierPasses, symptom: Symptom
    ) -> None:
        self.watch, self.journal, self.symptom, self.key = watch, watch.journal, symptom, edges[0].key
        self.active, self.current = active, active.record
        graph = self.graph = active.graph
        earlier = self.earlier = edges[0].earlier
        self.pass_is_certain = passes.is_certain(edges[0].source)
        self.tensors = OldTensors(edges, watch.names.holders(), graph)
        if earlier.parent is None and (moved := edges_by_age(graph, edges)) and moved != edges:
            later = OldTensors(moved, self.tensors.holders, graph)
            is_next_step = earlier.same_call(self.current) and earlier.update_count < self.current.update_count
            if later.recurs or (is_next_step and self.journal.optimizers):
                self.tensors = later
        self.edges, self.edge = self.tensors.edges, self.tensors.edges[0]
        self.made = made_at(self._as_handed_in(self.edge.source))
        self.use = self.use_of(self.edge)
        # Whether the tensor had been used for the failing loss before the earlier pass.
        self.existed = self.edge.consumer is not None and born(self.edge.consumer) < earlier.sequence
        # Whether the same `backward()` call has already run since the old tensor was made.
        since = (each for each in self.journal.passes if each.index > earlier.index and each is not self.current)
        self.same_loop = any(each.same_call(self.current) for each in (earlier, *since))

        sources = {edge.source for edge in self.edges}
        self.old_nodes = graph.upstream(edge.source for edge in self.edges)
        self.new_nodes = reach(graph.roots, lambda node: [each for each in graph.inputs[node] if each not in sources])
        # By id: the leaves behind the old tensors, those that the loss reaches another way, and all that are trained.
        self.weights = {id(graph.leaves[node]): graph.leaves[node] for node in self.old_nodes if node in graph.leaves}
        self.new_leaves = {id(graph.leaves[node]) for node in self.new_nodes if node in graph.leaves}
        self.trained = self.journal.trained_parameters().keys()
        self.is_trained = bool(self.weights.keys() & self.trained)

        self.updates = [
            each for each in self.journal.updates_since(earlier.update_count) if each.passes > earlier.index
        ]
        self.changes = watch.journal.changed_since(earlier, self.weights.values())
        self.change = min(self.changes.values(), key=lambda each: each.update_count, default=None)
        self.update = self.change if isinstance(self.change, Update) else None

    def _as_handed_in(self, source: Node) -> Node:
        """The user's tensor, if a library's `fit` has only cut it into batches or converted it."""
        node, call = source, self.current.stack.site
        while (made := made_at(node)) and made.inner and made.site is call:
            if not (node.name() in VIEWS or node.name() in MOVES) or len(self.graph.inputs[node]) != 1:
                return source
            (node,) = self.graph.inputs[node]
        return node if made and node not in self.graph.leaves else source

    def use_of(self, edge: OldEdge) -> UseSite | None:
        used = made_at(edge.consumer) if edge.consumer is not None else None
        return find_use(self.tensors, edge.source, used, self.current.stack, self.tensors.recurs)

    @cached_property
    def uses(self) -> list[UseSite]:
        return self._uses_of([edge for edge in self.edges if edge not in self.made_once])

    @cached_property
    def made_once(self) -> list[OldEdge]:
        """Where there is carried state too, the edges to values that were computed only once, from trained weights."""
        tensors, graph = self.tensors, self.graph
        once = [edge for edge in self.edges[:_MOST_USES] if not tensors.has_recurred(edge)]
        if not tensors.has_recurred(self.edge):
            return []
        behind = {edge: (graph.leaves.get(node) for node in graph.upstream([edge.source])) for edge in once}
        return [edge for edge, leaves in behind.items() if any(id(leaf) in self.trained for leaf in leaves)]

    def _uses_of(self, edges: list[OldEdge]) -> list[UseSite]:
        by_place = {(made_at(edge.consumer), made_at(edge.source)): edge for edge in edges if edge.consumer}
        uses = map(self.use_of, list(by_place.values())[:_MOST_USES])
        return sorted({use.target: use for use in uses if use}.values(), key=lambda use: use.target.line)

    @property
    def is_differentiated(self) -> bool:
        """Whether the program takes derivatives for its loss, with `autograd.grad(..., create_graph=True)`."""
        return any(each.keeps_graph and not each.fills_grad for each in self.journal.passes)

    @property
    def is_made_once(self) -> bool:
        """Whether the source makes the tensor outside any loop. This only chooses between remedies."""
        # A loop around the whole of the training, as over seeds, does not count.
        around = set(self.current.stack.frames)
        if self.made is None or self.made.site is None:
            return False
        # A stack without its callers is enough if the function that made the tensor runs the training too.
        if not self.made.whole and all(site.code is not self.made.site.code for site in around):
            return False
        calls = (source_at(site) for site in self.made.frames if site not in around)
        return not any(call and call.loops for call in calls)

    @property
    def is_from_earlier_training(self) -> bool:
        """Whether the weights behind the tensor were trained before it was made, and this loop updates only others."""
        if not (self.same_loop and self.updates and self.is_made_once) or self.change is not None:
            return False
        optimizers = self.journal.optimizers.values()
        theirs = [each for each in optimizers if not self.weights.keys().isdisjoint(map(id, each.parameters))]
        return all(each.updates for each in theirs) and not any(each.optimizer in theirs for each in self.updates)

    @property
    def is_from_before_loop(self) -> bool:
        """Whether a training loop uses a value from before the loop again, even if no update has been seen."""
        if not self.same_loop or self.existed:
            return False
        if self.watch.get(UpdateHooks).update_running_closure is not None:
            return True
        if not self.journal.optimizers:
            # A loop over the rows of a Jacobian also repeats one pass, but changes no weight.
            writes = (each for each in self.watch.get(Writes).log if each.passes > self.earlier.index)
            return any(each.hits_weight for each in writes) or not self.earlier.marked
        is_constant = not self.is_trained and bool(self.new_leaves & self.trained)
        return self.current.fills_grad and (is_constant or (self.is_made_once and not self.journal.update_count))

    @property
    def cell_ran_twice(self) -> bool:
        """Whether a notebook's cell was run again: the same source then has a new code object."""
        first, again = self.earlier.stack.site, self.current.stack.site
        if first is None or again is None or first.code is again.code:
            return False
        return first.position == again.position and first.file.text == again.file.text

    @property
    def is_all_in_library(self) -> bool:
        """Whether one call of the user's both made the tensor and runs the failing pass."""
        made, failed = self.made, self.current.stack
        return made is not None and bool(made.inner and failed.inner) and made.site is failed.site

    @property
    def is_untraced_in_library(self) -> bool:
        """Whether it all happened inside one call of a library, in steps that were not traced."""
        used, failed = made_at(self.edge.consumer) if self.edge.consumer else None, self.current.stack
        return used is not None and not used.whole and used.site is failed.site and failed.library is not None

    @property
    def is_librarys_own(self) -> bool:
        """Whether the library that uses the old tensor also made it, or runs the loop in which it was made."""
        if self.use is None or self.made is None or not self.use.piece.file.in_library:
            return False
        package_of = self.watch.locator.ownership.package_of
        makers = {package_of(site.file.filename) for site in self.made.frames if site.file.in_library}
        return package_of(self.use.piece.file.filename) in makers

    @property
    def returns_between_passes(self) -> bool:
        """Whether the user's code can do anything between two passes, or a library runs the whole loop."""
        return not self.current.stack.inner or any(call.loops for call in user_calls(self.current.stack))

    @property
    def updates_each_time(self) -> bool:
        """False if the update is under an `if` and the pass is not, as when gradients accumulate."""
        update = self.update.stack if self.update else None
        return self.earlier.stack.library is not None or always_follows(self.earlier.stack, update)

    @cached_property
    def store(self) -> Holder | None:
        """The list that collects such tensors, as in `outputs.append(out)`. None if each is computed from the last."""
        aliases = self.tensors.holders.aliases

        def lists_of(held: list[Holder]) -> dict[int, Holder]:
            # A sampled batch shares its entries with the buffer that it came from.
            ways = (alias for holder in held for link in holder.chain for alias in aliases(link))
            return {id(link.thing): link for way in ways for link in way.chain if link.is_list}

        behind = set(self.graph.downstream(edge.source for edge in self.edges))
        newer = lists_of([each for each in self.tensors.successors if each.thing.grad_fn not in behind])
        stores = [store for key, store in lists_of(self.tensors.exact).items() if key in newer]
        # The outermost function's variables come last, and they live longest.
        return stores[-1] if stores else None

    @property
    def is_used_after_its_pass(self) -> bool:
        """Whether one function makes the tensor, runs its pass, and only then computes something else from it.

        As in `out = net(x); loss.backward(); memory = out * 0.5`. The graph doesn't show in which iteration of the
        loop the last line ran, so this goes by the order of the lines.
        """
        if self.use is None or not self.use.mentions:
            return False
        use = self.use.piece
        made, passed = (
            [each for each in all_calls(stack) if each.scope is use.scope] for stack in (self.made, self.earlier.stack)
        )
        if not made or not passed or self.use.name not in [each.text for each in assigned_to(made[-1])]:
            return False
        return made[-1].line < passed[-1].line < use.line and made[-1].loops == use.loops

    @property
    def is_running_sum(self) -> bool:
        """Whether the failing loss adds to an earlier one, as in `total = total + loss; total.backward()`."""
        consumer, source = self.edge.consumer, self.edge.source
        if consumer is None or operation(consumer) != "Add" or output_shape(source, self.edge.output) not in ((), (1,)):
            return False
        return made_at(consumer) is self.made or born(source) == self.earlier.root_sequence
