import copy
from collections import OrderedDict, deque

from hypothesis import given
from hypothesis import strategies as st

from paritylab_adapters.restoring import restoring

NAMES = st.text(max_size=2)
NESTED = st.recursive(
    st.integers() | st.sets(st.integers(), max_size=3),
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3).map(kind) for kind in (list, tuple, deque)),
        *(st.dictionaries(NAMES, inner, max_size=3).map(kind) for kind in (dict, OrderedDict)),
    ),
)


def spoil(thing):
    if isinstance(thing, int):
        return
    for each in thing.values() if isinstance(thing, dict) else thing:
        spoil(each)
    if not isinstance(thing, tuple):
        thing.clear()


@given(st.dictionaries(NAMES, NESTED, max_size=4))
def test_nested_containers_hold_what_they_did(attributes):
    before = copy.deepcopy(attributes)
    with restoring([attributes]):
        spoil(attributes)
        attributes["added"] = 1
    assert attributes == before and list(attributes) == list(before)


def test_a_container_that_holds_itself():
    loop = []
    loop.append(loop)
    with restoring([{"loop": loop}]):
        loop.append(1)
    assert len(loop) == 1 and loop[0] is loop
