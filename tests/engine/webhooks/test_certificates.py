"""Replicas share their certificates' authority, and renew it without a failed request."""

import asyncio
import itertools
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from kubeshard.webhook.certificates import Authority
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.engine.webhooks.rig import CRD, MUTATING, VALIDATING, Rig, site, sites_in
from tests.support.installation import metric


@pytest.fixture
def rig(cluster):
    with Rig(cluster) as rig:
        yield rig


@contextmanager
def load_balancer(port, replicas):
    """Stands in for a Service: each new connection goes to the next replica."""
    turns = itertools.cycle(replicas)

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def forward(reader, writer):
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", next(turns))
        await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))

    async def serve():
        server = await asyncio.start_server(forward, "127.0.0.1", port)
        await asyncio.to_thread(done.wait)
        server.close()

    done = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def issuer_at(rig, port):
    with closing(rig.connect(port)) as connection:
        return connection.sock.getpeercert()["issuer"]


def test_the_certificate_rotates_under_load_with_no_failed_request(rig, cluster):
    clock, ports, done = rig.folder / "clock", [reserved_port(), reserved_port()], threading.Event()

    def set_clock(days):
        """Relative to the real time, by which the API server judges each certificate."""
        (new := clock.with_suffix(".new")).write_text(str(datetime.now(UTC) + timedelta(days)))
        new.replace(clock)

    def trusted():
        """How many authorities each of the three places has."""
        return {rig.ca_bundle(path).count("BEGIN") for path in (VALIDATING, MUTATING, CRD)}

    def load():
        path = f"{sites_in(rig.namespace, 'v1')}?dryRun=All"  # this needs all three webhooks
        while not done.wait(0.02):
            cluster.call("POST", path, site("a", "v1"))
            issuers.append(issuer_at(rig, None))  # the API server itself seldom connects anew

    def under_load():
        before = len(issuers)
        wait_for(lambda: len(issuers) > before + 10 or any(f.done() for f in loads), "load")

    set_clock(-300)
    rig.install()
    replicas = [rig.replica(webhook_port=port, test_clock=clock, ready=False) for port in ports]
    for replica in replicas:
        rig.wait_until_ready(replica)
    [first], issuers = {issuer_at(rig, port) for port in ports}, []
    with load_balancer(rig.port, ports), ThreadPoolExecutor() as pool:
        rig.wait_until_in_effect()
        loads = [pool.submit(load) for _ in range(2)]
        try:
            set_clock(-50)
            wait_for(lambda: trusted() == {2}, "the next authority to be trusted")
            under_load()
            assert set(issuers) == {first}
            set_clock(30)
            wait_for(lambda: first not in {issuer_at(rig, port) for port in ports}, "the change")
            under_load()
            set_clock(70)
            wait_for(lambda: trusted() == {1}, "the expired authority to be dropped")
            under_load()
        finally:
            done.set()
        for each in loads:
            each.result()
    assert len(set(issuers)) == 2
    assert all(metric(each, "kubeshard_webhook_seconds_count") for each in replicas)


def test_mounted_files_are_served_and_read_again_when_they_change(rig, cluster):
    (folder := rig.folder / "mounted").mkdir()
    (clock := rig.folder / "clock").write_text(str(datetime.now(UTC)))

    def issue():
        authority = Authority.new()
        for name, text in zip(("tls.crt", "tls.key"), authority.issue(["127.0.0.1"]), strict=True):
            (folder / name).write_text(text)
        (folder / "ca.crt").write_text(authority.certificate)
        return authority.certificate

    def is_served(certificate):
        with suppress(ssl.SSLError):
            return rig.ca_bundle() == certificate and issuer_at(rig, None)

    issue()
    rig.install()
    rig.replica(webhook_certificates=folder, test_clock=clock)
    rig.wait_until_in_effect()
    renewed = issue()
    wait_for(lambda: is_served(renewed), "the renewed certificate")
    assert rig.get("secret", "hooks") is None
