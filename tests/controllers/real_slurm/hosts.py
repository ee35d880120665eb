"""Runs a pod's main container as a test host: this machine's files under private overlays, in
network, mount, PID and UTS namespaces of its own. The hosts reach only each other."""

import shlex
import subprocess
from base64 import b64decode
from uuid import uuid4

import psutil

from kubeshard_cli.sandbox.waiting import wait_for


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Hosts:
    def __init__(self, sandbox, ns, absent=()):
        """`absent` names hosts that resolve, and are not started."""
        self._sandbox = sandbox
        self._ns = ns
        self._prefix = f"kubeshard-{uuid4().hex[:6]}"
        self._pods = {pod["metadata"]["name"]: pod for pod in ns.items("pods")}
        self._addresses = {name: f"192.0.2.{n}" for n, name in enumerate(self._pods, 1)}
        self._addresses |= dict.fromkeys(absent, "127.0.0.1")
        self._switch = self._network("switch")
        ip("-n", self._switch, "link", "add", "br0", "up", "type", "bridge")
        self.children = {}

    def start(self, name, init_files):
        """`init_files` stand for what the init container would leave in the emptyDir."""
        network, port = self._network(name), f"port{len(self.children)}"
        ip(
            "-n",
            self._switch,
            "link",
            "add",
            port,
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            network,
        )
        ip("-n", self._switch, "link", "set", port, "master", "br0", "up")
        ip("-n", network, "address", "add", f"{self._addresses[name]}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            ip("-n", network, "link", "set", link, "up")
        [main] = self._pods[name]["spec"]["containers"]
        variables = [f"{each['name']}={each['value']}" for each in main["env"] if "value" in each]
        script = "\n".join(self._preparation(name, init_files))
        script += f"\nexec {shlex.join(['env', *variables, *main['command']])}"
        isolate = ("unshare", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child")
        command = ("ip", "netns", "exec", network, *isolate, "sh", "-ec", script)
        self.children[name] = self._sandbox.start(name, *command)

    def run(self, name, *command):
        """What a command prints on that host."""
        parent = psutil.Process(self.children[name].process.pid)
        [first] = wait_for(parent.children, f"{name} to start")
        enter = ["nsenter", f"--target={first.pid}", "--all", "--wdns=/"]
        return subprocess.run([*enter, *command], capture_output=True, text=True, timeout=60).stdout

    def _network(self, name):
        ip("netns", "add", network := f"{self._prefix}-{name}")
        self._sandbox.callback(ip, "netns", "delete", network)
        return network

    def _preparation(self, name, init_files):
        folder, spec = self._sandbox.folder / name, self._pods[name]["spec"]
        (layers := folder / "layers").mkdir(parents=True)
        yield f"mount -t tmpfs none {layers}; mount -t tmpfs none /run; hostname {name}"
        for top in ("etc", "usr", "var"):
            upper, work = layers / top, layers / f"{top}.work"
            yield f"mkdir {upper} {work}"
            yield f"mount -t overlay none -o lowerdir=/{top},upperdir={upper},workdir={work} /{top}"
        hosts = "".join(f"{address} {host}\n" for host, address in self._addresses.items())
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
        yield f"cp {folder / 'hosts'} /etc/hosts"
        for volume in spec["volumes"]:
            self._fill(folder / volume["name"], volume, init_files)
        # The volumes are under /tmp themselves, so they are held on to before that is replaced.
        yield f"mkdir /run/pod; mount --rbind {folder} /run/pod; mount -t tmpfs none /tmp"
        for mount in spec["containers"][0]["volumeMounts"]:
            source, target = (
                f"/run/pod/{mount['name']}/{mount.get('subPath', '.')}",
                mount["mountPath"],
            )
            yield (
                f"mkdir -p $(dirname {target}); touch {target}"
                if "subPath" in mount
                else f"mkdir -p {target}"
            )
            yield f"mount --bind {source} {target}"

    def _fill(self, folder, volume, init_files):
        if source := volume.get("configMap"):
            data = self._ns.get("configmaps", source["name"])["data"]
            files = {name: text.encode() for name, text in data.items()}
        elif source := volume.get("secret"):
            data = self._ns.get("secrets", source["secretName"])["data"]
            files = {name: b64decode(text) for name, text in data.items()}
        else:
            source, files = {"defaultMode": 0o644}, init_files
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
            (folder / name).chmod(source["defaultMode"])
