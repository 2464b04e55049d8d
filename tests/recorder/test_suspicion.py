from types import SimpleNamespace

from gradblame.recorder.suspicion import Suspicion


def watch_at(step):
    traced = []
    return SimpleNamespace(journal=SimpleNamespace(step=step), keep_tracing=traced.append, traced=traced)


def test_a_sighting_confirms_once_and_those_of_one_occasion_count_as_one():
    suspicion = Suspicion(watch_at(1))
    assert [suspicion.sighted("clip", 2) for _ in range(4)] == [False, True, False, False]
    assert [suspicion.sighted("weight", 2, step) for step in (0, 0, 1, 2)] == [False, False, True, False]


def test_a_suspect_keeps_the_steps_traced_until_it_falls_or_is_confirmed():
    watch, cleared = watch_at(1), set()
    suspicion = Suspicion(watch, lambda suspect: suspect not in cleared)
    for name, until in [("guilty", 3), ("innocent", 9), ("open", None)]:
        suspicion.hold(name, name, until)
    found = []
    for watch.journal.step in range(1, 6):
        found.append(list(suspicion.confirmed()))
        cleared.add("innocent")
    assert (found, watch.traced, suspicion.standing()) == ([[], [], ["guilty"], [], []], [2, 3], ["open"])
