"""The facts about a pass that reaches an old graph: what changed since, and how the two passes relate."""

from __future__ import annotations

from functools import cached_property

from gradblame.compat.nodes import born, made_at, operation, output_shape
from gradblame.graph.walk import reach
from gradblame.kinds.crashes.rules.culprit import Culprit, UseSite, find_use
from gradblame.kinds.crashes.rules.seams import EarlierPasses, Seam, seams_in_time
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
        self, watch: Watch, active: ActivePass, seams: list[Seam], passes: EarlierPasses, symptom: Symptom
    ) -> None:
        self.watch, self.journal, self.symptom, self.key = watch, watch.journal, symptom, seams[0].key
        self.active, self.current = active, active.record
        graph = self.graph = active.graph
        earlier = self.earlier = seams[0].earlier
        self.pass_is_certain = passes.is_certain(seams[0].source)
        self.culprit = Culprit(seams, watch.names.holders(), graph)
        if earlier.parent is None and (moved := seams_in_time(graph, seams)) and moved != seams:
            later = Culprit(moved, self.culprit.holders, graph)
            came_round = earlier.same_call(self.current) and earlier.update_count < self.current.update_count
            if later.recurs or (came_round and self.journal.optimizers):
                self.culprit = later
        self.seams, self.seam = self.culprit.seams, self.culprit.seams[0]
        self.made = made_at(self.seam.source)
        self.use = self.use_of(self.seam)
        # Whether the tensor had been used for the failing loss before the earlier pass.
        self.existed = self.seam.consumer is not None and born(self.seam.consumer) < earlier.sequence
        # Whether this very call has made a pass since the old tensor was made.
        since = (each for each in self.journal.passes if each.index > earlier.index and each is not self.current)
        self.same_loop = any(each.same_call(self.current) for each in (earlier, *since))

        sources = {seam.source for seam in self.seams}
        self.old_nodes = graph.upstream(seam.source for seam in self.seams)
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

    def use_of(self, seam: Seam) -> UseSite | None:
        used = made_at(seam.consumer) if seam.consumer is not None else None
        return find_use(self.culprit, seam.source, used, self.current.stack, self.culprit.recurs)

    @cached_property
    def uses(self) -> list[UseSite]:
        return self._uses_of([seam for seam in self.seams if seam not in self.hoisted])

    @cached_property
    def hoisted(self) -> list[Seam]:
        """Beside state that comes round, the seams at values that were made once, from trained weights."""
        culprit, graph = self.culprit, self.graph
        once = [seam for seam in self.seams[:_MOST_USES] if not culprit.has_recurred(seam)]
        if not culprit.has_recurred(self.seam):
            return []
        behind = {seam: (graph.leaves.get(node) for node in graph.upstream([seam.source])) for seam in once}
        return [seam for seam, leaves in behind.items() if any(id(leaf) in self.trained for leaf in leaves)]

    def _uses_of(self, seams: list[Seam]) -> list[UseSite]:
        by_place = {(made_at(seam.consumer), made_at(seam.source)): seam for seam in seams if seam.consumer}
        uses = map(self.use_of, list(by_place.values())[:_MOST_USES])
        return sorted({use.target: use for use in uses if use}.values(), key=lambda use: use.target.line)

    @property
    def is_differentiated(self) -> bool:
        """Whether the program takes derivatives that go into its loss, perhaps by the old tensor."""
        return any(each.keeps_graph and not each.fills_grad for each in self.journal.passes)

    @property
    def is_made_once(self) -> bool:
        """Outside any loop. A run that fails at once can't show this, and it only chooses between remedies."""
        if self.made is None or not self.made.whole:
            return False
        # A loop around the whole of the training, as over seeds, does not count.
        around = set(self.current.stack.frames)
        calls = (source_at(site) for site in self.made.frames if site not in around)
        return not any(call and call.loops for call in calls)

    @property
    def is_hoisted(self) -> bool:
        """Whether a training loop comes back to a value from before it, even if no update has been seen yet."""
        if not self.same_loop or self.existed:
            return False
        if self.watch.get(UpdateHooks).is_in_closure:
            return True
        if not self.journal.optimizers:
            # Rows of a Jacobian, or saliency by class, come with no update at all.
            writes = (each for each in self.watch.get(Writes).log if each.passes > self.earlier.index)
            return any(each.hits_weight for each in writes) or not self.earlier.marked
        is_constant = not self.is_trained and bool(self.new_leaves & self.trained)
        return self.current.fills_grad and (is_constant or (self.is_made_once and not self.journal.update_count))

    @property
    def cell_ran_twice(self) -> bool:
        """A notebook compiles a cell anew each time that it is run."""
        first, again = self.earlier.stack.site, self.current.stack.site
        if first is None or again is None or first.code is again.code:
            return False
        return first.position == again.position and first.file.text == again.file.text

    @property
    def is_all_in_library(self) -> bool:
        """Whether one call of the user's both made the tensor and runs the failing pass."""
        return bool(
            self.made and self.made.inner and self.current.stack.inner and self.made.site is self.current.stack.site
        )

    @property
    def is_out_of_sight(self) -> bool:
        """Whether it all happened inside one call of a library, in steps that were not traced."""
        used, failed = made_at(self.seam.consumer) if self.seam.consumer else None, self.current.stack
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
        """False where the update stands under a condition that the pass doesn't, as when gradients accumulate."""
        update = self.update.stack if self.update else None
        return self.earlier.stack.library is not None or always_follows(self.earlier.stack, update)

    @cached_property
    def store(self) -> Holder | None:
        """A list that gathers such tensors from pass to pass. If each is computed from the last, it is state."""
        aliases = self.culprit.holders.aliases

        def lists_of(held: list[Holder]) -> dict[int, Holder]:
            # A sampled batch shares its entries with the buffer that it came from.
            ways = (alias for holder in held for link in holder.chain for alias in aliases(link))
            return {id(link.thing): link for way in ways for link in way.chain if link.is_list}

        behind = set(self.graph.downstream(seam.source for seam in self.seams))
        newer = lists_of([each for each in self.culprit.successors if each.thing.grad_fn not in behind])
        stores = [store for key, store in lists_of(self.culprit.exact).items() if key in newer]
        # The search meets the outermost function's variables last, and those are the ones that last.
        return stores[-1] if stores else None

    @property
    def is_used_after_its_pass(self) -> bool:
        """Whether one function makes the tensor, runs its pass, and only then computes something else from it.

        The graph can't tell the end of one round of a loop from the start of the next. The order of the lines can.
        """
        if self.use is None or not self.use.sightings:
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
        """Whether the failing loss adds to the earlier loss, or to what the same line added up before."""
        consumer, source = self.seam.consumer, self.seam.source
        if consumer is None or operation(consumer) != "Add" or output_shape(source, self.seam.output) not in ((), (1,)):
            return False
        return made_at(consumer) is self.made or born(source) == self.earlier.root_sequence
