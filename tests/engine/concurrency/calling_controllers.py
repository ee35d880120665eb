"""Controllers whose keys need no objects. Most call the `Service` whose port is in the key."""

import os
import socket

from kubeshard import Controller, Resource


class Widget(Resource, api="test.kubeshard.dev/v1"):
    pass


def call(key, ctx):
    address = "127.0.0.1", int(key.name.partition("/")[0])
    with ctx.outside(), socket.create_connection(address) as connection:
        connection.sendall(b"%d\n" % os.getpid())
        if connection.recv(1) != b"y":
            raise RuntimeError("refused")


first, second = Controller("first", Widget), Controller("second", Widget)
limited = Controller("limited", Widget, concurrency=6)
for each in (first, second, limited):
    each.reconcile_key(call)

hasty, patient = Controller("hasty", Widget, timeout=0.5), Controller("patient", Widget, timeout=40)


@hasty.reconcile_key
@patient.reconcile_key
def fetch_or_call_twice(key, ctx):
    if key.name.startswith("fetch/"):
        ctx.fetch(Widget, key.name)
    else:
        call(key, ctx)
        call(key, ctx)
    ctx.log.info("finished", time_limit=ctx.time_limit)
