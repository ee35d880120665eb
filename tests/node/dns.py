"""Cluster DNS: dnsmasq, with a record for each Service."""

import signal
import threading


class ClusterDns:
    def __init__(self, sandbox, server, address):
        self._server = server
        self._records = sandbox.folder / "dns-records"
        self._records.touch()
        self._dnsmasq = sandbox.start(
            "dnsmasq",
            "dnsmasq",
            *("--keep-in-foreground", "--user=root", "--conf-file=/dev/null", "--log-facility=-"),
            *("--no-resolv", "--no-hosts", "--local=/#/", f"--addn-hosts={self._records}"),
            f"--listen-address={address}",
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self):
        self._thread.start()

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _follow(self):
        while not self._stopping.wait(1):
            if (records := "".join(sorted(self._lines()))) != self._records.read_text():
                self._records.write_text(records)
                self._dnsmasq.process.send_signal(signal.SIGHUP)

    def _lines(self):
        """A headless Service has the addresses of its ready pods."""
        slices = self._server.call("GET", "/apis/discovery.k8s.io/v1/endpointslices")["items"]
        for service in self._server.call("GET", "/api/v1/services")["items"]:
            own, addresses = service["metadata"], [service["spec"]["clusterIP"]]
            if addresses == ["None"]:
                addresses = [
                    endpoint["addresses"][0]
                    for each in slices
                    for owner in each["metadata"].get("ownerReferences", ())
                    for endpoint in each["endpoints"] or ()
                    if owner["uid"] == own["uid"] and endpoint["conditions"]["ready"]
                ]
            for address in addresses:
                yield f"{address} {own['name']}.{own['namespace']}.svc.cluster.local\n"
