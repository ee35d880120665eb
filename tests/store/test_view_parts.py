"""With `--namespaces`, several watches fill one view."""

import msgspec
import pytest

from kubeshard import Resource
from kubeshard.api.mapping import by_function
from kubeshard.api.view import View, confined
from kubeshard.errors import Fenced
from kubeshard.key import scoped
from kubeshard.store.cache.reading import count_objects
from kubeshard.store.cache.writer import CacheWriter
from kubeshard.store.connection import Store
from kubeshard.store.watches.leases import WatchLeases
from kubeshard_producer.translate import Translator


class Pod(Resource, api="v1"):
    pass


def one_key(_):
    return "all"


VIEW = confined(View("old", Pod, by_function(one_key)), ("a", "ab"))
SUCCESSOR = confined(View("new", Pod, by_function(one_key)), ("a", "ab"))


class Watches:
    def __init__(self, url):
        self.store = Store(url, 16)
        self.store.check(unused=True)
        self.leases = WatchLeases(self.store)
        self.leases.want({scoped("c", str(p.source)): [scoped("c", p.name)] for p in VIEW.parts})

    def writer(self, part):
        token = self.leases.renew()[scoped("c", str(part.source))]
        writer = CacheWriter(self.store, "c", [part], token)
        writer.can_resume = writer.open("uid")
        return writer

    def list(self, part, *names):
        (writer := self.writer(part)).begin_listing()
        assert self.count() is None
        pods = ({"metadata": {"name": name, "namespace": part.source.namespace}} for name in names)
        items = [msgspec.Raw(msgspec.json.encode(each)) for each in pods]
        writer.ingest(Translator("c", [part]).items(items))
        writer.finish_listing("7")
        return writer

    def count(self):
        return count_objects(self.store, scoped("c", VIEW.name), "all")


@pytest.fixture
def watches(sandbox):
    return Watches(sandbox.redis().url)


def test_a_view_is_unknown_until_every_namespace_is_listed_and_a_listing_sweeps_its_own(watches):
    a, ab = VIEW.parts
    watches.list(a, "p", "q")
    assert watches.count() is None
    assert (watches.writer(a).can_resume, watches.writer(ab).can_resume) == (True, False)
    watches.list(ab, "p")
    assert watches.count() == 3
    watches.list(a, "q")
    assert watches.count() == 2


def test_when_one_watch_drops_the_view_the_others_have_to_list_it_again(watches):
    a, ab = VIEW.parts
    watches.list(a, "p")
    sibling = watches.list(ab, "p")
    watches.writer(SUCCESSOR.parts[0])  # an upgrade, after which the view's objects are removed
    with pytest.raises(Fenced):
        sibling.complete("8")
    watches.list(a, "p")  # and its rollback
    assert watches.count() is None
    assert not watches.writer(ab).can_resume
