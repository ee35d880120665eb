"""The author's code that runs in the producer may hang or exit for one object."""

from kubeshard.store.inspection.overview import overview
from tests.support.bystanders import FRAGILE
from tests.support.installation import http, logged
from tests.support.objects import becomes


def expect_problem(site, *texts):
    becomes(
        lambda: any(all(t in each for t in texts) for each in overview(site.store).problems), True
    )


def test_an_object_whose_code_hangs_or_exits_is_named_and_holds_up_no_other(ns, two):
    ns.widget("listed", inView="block")
    producer, worker = two.start_all(FRAGILE)
    expect_problem(two, f"Widget {ns.name}/listed", "does not return")
    ns.patch("widgets", "listed", spec={"inView": None, "value": 1})
    ns.expect_widget("listed", value=1)
    becomes(lambda: http(producer.port, "/healthz"), (200, "ok\n"))

    ns.widget("exits", inKey="exit")
    expect_problem(two, f"Widget {ns.name}/exits", "SystemExit(3)")
    ns.patch("widgets", "listed", spec={"inKey": "spin"})
    two.expect_others_to_carry_on()
    becomes(lambda: [key.name for key in overview(two.store).failing_keys], [f"{ns.name}/listed"])
    assert not logged(worker, "^gone$")

    ns.delete("widgets", "listed")
    two.stop(producer)
    producer = two.launch("producer", FRAGILE)
    two.expect_others_to_carry_on()
    health = http(producer.port, "/healthz")[1]
    assert health.startswith(f"degraded: in cluster main, Widget {ns.name}/exits")
    ns.delete("widgets", "exits")
    becomes(lambda: http(producer.port, "/healthz"), (200, "ok\n"))


def test_a_key_function_that_is_only_slow_gets_its_object_reconciled_in_the_end(ns, site):
    producer, _ = site.start_all(FRAGILE)
    ns.widget("slow", inKey="dawdle", value=1)
    ns.expect_widget("slow", value=1)
    assert logged(producer, "slow does not fit.*does not return")
