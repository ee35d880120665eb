"""How long watches are asked to last, at the real scale of a load balancer's idle limit."""

from kubeshard_producer.watch_timeout import WatchTimeout


def after_cuts(*idle_times):
    timeout = WatchTimeout(silence=70)
    timeout.gets_bookmarks = True
    for idle in idle_times:
        timeout.next_seconds()
        timeout.note_cut(idle)
    return [timeout.next_seconds() for _ in range(100)]


def test_two_cuts_after_the_same_time_keep_watches_shorter_than_that():
    assert all(14 <= seconds <= 29 for seconds in after_cuts(35, 35.2))


def test_a_servers_restarts_shorten_only_the_next_watch():
    for idle_times in ([12], [40, 12], [0.1, 0.1]):
        first, *rest = after_cuts(*idle_times)
        assert 3 <= first <= 10
        assert min(rest) >= 300
