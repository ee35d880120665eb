"""Builds the images that the node runs. Buildah keeps their layers in the cache.

No registry is asked for anything. Each image that would be pulled has a stand-in under the same
name: a minimal Debian, with the same version of Python or Valkey from conda-forge.
"""

import re
import tomllib

from benchmarks.released import COMMIT
from kubeshard_cli.sandbox.install import servers
from tests.node.tools import CACHE, cached, run, sh
from tests.support.servers import ROOT

DEBIAN = "docker.io/library/debian:trixie-slim"
PYTHON = "docker.io/library/python:3.13-slim"
VALKEY = "docker.io/valkey/valkey:9.1.0-alpine"
IDLE = "docker.io/library/idle:1"
"""It only waits. It also stands in for the pause image, and for the tutorial's nginx."""
SLURM = "docker.io/library/kubeshard-slurm:0.1.0"
CURRENT = "docker.io/library/kubeshard:0.1.0"
RELEASED = "docker.io/library/kubeshard:released"
NGINX = "docker.io/library/nginx:1.29"

_PYTHON_PACKAGES = ("python=3.13", "pip")


def released_tree():
    def unpack(folder):
        sh('git -C "$root" archive $commit | tar -xC "$to"', root=ROOT, commit=COMMIT, to=folder)

    return cached("released", COMMIT, unpack)


def build_images():
    _stand_in(DEBIAN, "scratch", cached("debian", DEBIAN, _bootstrap), "/")
    _stand_in(PYTHON, DEBIAN, servers(_PYTHON_PACKAGES).parent, "/usr/local")
    _stand_in(VALKEY, DEBIAN, servers(("valkey-server=9.1.0",)).parent, "/usr/local")
    _build(IDLE, ROOT / "tests/node/idle")
    _build(SLURM, ROOT / "images/slurm")
    for name, tree in ((CURRENT, ROOT), (RELEASED, released_tree())):
        wheels = _wheels(name.rpartition(":")[2], tree)
        volumes = (f"{wheels}:/wheels:ro", f"{wheels}/pip.conf:/etc/pip.conf:ro")
        _build(name, tree, *(f"--volume={volume}" for volume in volumes))
    _buildah("rmi", "--prune")
    finished_images()


def finished_images():
    """A folder with the images in OCI's layout, which holds a shared layer once."""
    images = {name: name for name in (VALKEY, IDLE, SLURM, CURRENT, RELEASED)} | {NGINX: IDLE}

    def export(folder):
        for name, source in images.items():
            _buildah("push", "--quiet", "--disable-compression", source, f"oci:{folder}:{name}")

    return cached("images", _buildah("images", "--quiet"), export)


def _buildah(*arguments):
    store = (f"--root={CACHE / 'layers'}", "--storage-driver=overlay")
    return run("buildah", *store, *arguments).strip()


def _build(name, context, *options):
    print(f"Building {name}", flush=True)
    offline = ("--pull-never", "--isolation=chroot")
    _buildah("build", "--layers", "--force-rm", *offline, f"--tag={name}", *options, context)


def _stand_in(name, base, folder, target):
    """The folder's name tells its content, and is a second tag of the image that holds it."""
    tag = f"localhost/{folder.name}:on-{base.rpartition(':')[2]}"
    if tag not in _buildah("images", "--format={{.Name}}:{{.Tag}}").split():
        container = _buildah("from", "--pull-never", base)
        _buildah("copy", container, folder, target)
        path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
        _buildah("config", f"--env=PATH={path}", container)
        _buildah("commit", "--quiet", "--rm", container, tag)
    _buildah("tag", tag, name)


def _bootstrap(folder):
    run("debootstrap", "--variant=minbase", "trixie", folder)
    sh(
        'cd "$folder"; rm -r var/cache/apt/archives/*.deb var/lib/apt/lists/* usr/share/doc',
        folder=folder,
    )


def _wheels(name, tree):
    """What pip installs in the tree's Dockerfile, fetched with this machine's pip settings."""
    settings = tomllib.loads((tree / "pyproject.toml").read_text())
    wanted = settings["build-system"]["requires"] + settings["project"]["dependencies"]
    for extra in re.search("ARG EXTRAS=(.+)", (tree / "Dockerfile").read_text())[1].split(","):
        wanted += settings["project"]["optional-dependencies"][extra]
    pins = tree / "constraints.txt"

    def download(folder):
        pip = (servers(_PYTHON_PACKAGES) / "python", "-m", "pip")
        run(*pip, "download", "-qq", f"--dest={folder}", f"--constraint={pins}", *wanted)
        (folder / "pip.conf").write_text("[global]\nno-index = yes\nfind-links = /wheels\n")

    return cached(f"wheels-{name}", (wanted, pins.read_text()), download)
