from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.scopes.test_sharing import CHOOSER, seen
from tests.support.installation import wait_for_log
from tests.support.objects import becomes


def test_a_failed_listing_or_a_bad_object_hurts_only_its_own_scope(site, ns, tmp_path, proxy):
    hanging = """
    def __post_init__(self):
        while self.data.get("v") == "hangs":
            __import__("time").sleep(0.1)
"""
    chooser = tmp_path / "chooser.py"
    chooser.write_text(CHOOSER.replace("\nwidgets =", hanging + "\nwidgets =", 1))
    for name, value in {"good": "old", "bad": "hangs", "late": "1"}.items():
        ns.create("configmaps", name, data={"v": value})
    ns.widget("good", watch={"namespaces": ns.name, "names": "good"})
    _, worker = site.start_all(chooser, kubeconfig=site.through(proxy))
    becomes(lambda: seen(worker), {"good": {"good": "old"}})

    ns.widget("bad", watch={"namespaces": ns.name, "names": "bad"})
    assert wait_for_log(worker, "does not return")["key"] == f"{ns.name}/bad"
    proxy.fail("metadata.name%3Dlate", 500)
    ns.widget("late", watch={"namespaces": ns.name, "names": "late"})
    wait_for(lambda: "answered 500" in seen(worker).get("late", ""), "the listing's error")
    ns.patch("configmaps", "good", data={"v": "new"})
    becomes(lambda: seen(worker)["good"], {"good": "new"})
    proxy.fail(None)
    becomes(lambda: seen(worker)["late"], {"late": "1"})
