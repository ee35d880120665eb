"""Debian's container runtime, network tools and image builder, unpacked into the cache.

They are not installed, since that would start services and could replace the machine's own
containerd. They appear under /usr and /etc only in the mount namespace of the test run.
"""

import shlex
import shutil
import subprocess
from hashlib import blake2b

from kubeshard_cli.sandbox.install import servers

CACHE = servers().parents[1] / "node"
PACKAGES = (
    "buildah",
    "containerd",
    "containernetworking-plugins",
    "debootstrap",
    "dnsmasq-base",
    "iproute2",
    "iptables",
    "runc",
)


def run(*command, **options):
    """Returns what the command prints. Its errors go to ours."""
    command = list(map(str, command))
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def sh(script, **paths):
    """Runs a script, in which each keyword is a variable."""
    variables = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in paths.items())
    return run("sh", "-ec", variables + script)


def cached(name, inputs, fill):
    """A folder that `fill(folder)` has filled, now or in an earlier run with the same inputs."""
    folder = CACHE / f"{name}-{blake2b(repr(inputs).encode(), digest_size=4).hexdigest()}"
    if not folder.exists():
        print(f"Making {folder}", flush=True)
        # This also finds what an interrupted run has left.
        for outdated in CACHE.glob(f"{name}-????????"):
            shutil.rmtree(outdated)
        (unfinished := CACHE / f"{name}-underway").mkdir(parents=True)
        fill(unfinished)
        unfinished.rename(folder)
    return folder


def mount_tools():
    """Also gives the folders that the tools write to a file system that ends with the namespace."""

    def unpack(folder):
        sh(
            """
            mkdir -p "$folder/debs/partial" "$folder/lists/partial" && cd "$folder"
            set -- -qq -o Dir::State::lists="$folder/lists" -o Dir::Cache="$folder" \
              -o Dir::Cache::archives="$folder/debs" -o APT::Sandbox::User=root
            apt-get "$@" update
            apt-get "$@" install --download-only --reinstall --yes --no-install-recommends $packages
            for top in bin sbin lib; do mkdir -p usr/$top && ln -s usr/$top $top; done
            for package in debs/*.deb; do
              dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink --skip-old-files
            done
            rm -r debs lists
            for name in iptables ip6tables; do
              for part in "" -save -restore; do ln -s xtables-nft-multi usr/sbin/$name$part; done
            done
            """,
            folder=folder,
            packages=" ".join(PACKAGES),
        )

    tools = cached("tools", PACKAGES, unpack)
    sh(
        """
        mount -t overlay -o lowerdir="$tools/usr:/usr" tools /usr
        cp -L /etc/resolv.conf /etc/hosts "$tools/etc"  # in case they are links into /run
        mount -t overlay -o lowerdir="$tools/etc:/etc" tools /etc
        for folder in /run /var/lib /var/log /var/tmp; do mount -t tmpfs none $folder; done
        mount --make-rshared /run && mount --make-rshared /var/lib
        """,
        tools=tools,
    )
