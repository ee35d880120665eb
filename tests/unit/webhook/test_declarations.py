"""A webhook that is declared wrongly is refused at start, with the remedy."""

import pytest

from kubeshard import Controller, Resource, SetupError
from kubeshard.api.webhooks import hooks_of, versions_of
from kubeshard.manifests.webhook_address import Address
from kubeshard.manifests.webhooks import entries_for
from kubeshard.runtime.loading import load_controllers
from kubeshard.settings import Settings


class New(Resource, api="example.com/v3", kind="Site"):
    pass


class Old(Resource, api="example.com/v2", kind="Site"):
    pass


class Oldest(Resource, api="example.com/v1", kind="Site"):
    pass


class Node(Resource, api="v1"):
    pass


def upgrade(old: Old) -> New: ...
def past_the_stored_one(oldest: Oldest) -> Old: ...
def to_another_kind(new: New) -> Node: ...
def unannotated(obj): ...
def check(obj, old): ...
def check_node(node: Node, old): ...


@pytest.mark.parametrize(
    ("verb", "functions", "message"),
    [
        ("convert", [upgrade], "no function converts a Site from example.com/v3 to example.com/v2"),
        ("convert", [past_the_stored_one], "to or from the stored version"),
        ("convert", [to_another_kind], "two versions of one kind"),
        ("convert", [unannotated], "must name its two views"),
        ("validate", [unannotated], r"must take \(obj, old\)"),
        ("mutate", [check, check], "two functions that mutate a Site"),
    ],
)
def test_a_wrong_function_is_named(verb, functions, message):
    controller = Controller("sites", New, crds=New)
    for function in functions:
        getattr(controller, verb)(function)
    with pytest.raises(SetupError, match=message):
        hooks_of([controller]), versions_of([controller])


def test_a_controller_may_have_nothing_but_a_webhook(tmp_path):
    (path := tmp_path / "only_a_webhook.py").write_text(
        "from kubeshard import Controller, Resource\n"
        "class Pod(Resource, api='v1'): ...\n"
        "(pods := Controller('pods', Pod)).validate(lambda pod, old: None)\n"
    )
    assert [hook.path for hook in hooks_of(load_controllers([str(path)]))] == ["/validate/pods/pod"]


def test_a_cluster_scoped_kind_cannot_be_confined_to_namespaces():
    (controller := Controller("sites", New)).validate(check_node)
    with pytest.raises(SetupError, match="in no namespace"):
        list(entries_for(hooks_of([controller])[0], Address("a", "b"), ["shop"]))


def test_installations_for_different_namespaces_have_different_configurations():
    addresses = [Address.of(Settings(namespaces=each)) for each in ((), ("a",), ("b", "c"))]
    assert len({address.configuration for address in addresses}) == 3


@pytest.mark.parametrize(
    "url", ["http://a", "https://a/path", "https://me:secret@a", "https://a:70000", "https://[1]"]
)
def test_a_url_that_an_api_server_could_not_use_is_refused(url):
    with pytest.raises(SetupError, match="--webhook-url must be"):
        Address.of(Settings(webhook_url=url))
