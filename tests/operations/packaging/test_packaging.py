"""`make test-packaging`: the ways to install, each into a new environment outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.servers import ROOT

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def reconciles(site, ns, program):
    settings = {"controllers": "podgroup", "kubeconfig": site.kubeconfig}
    for role in ("producer", "worker"):
        site.children.append(
            site.start(role, program, role, redis_url=site.redis_server.url, **settings)
        )
    ns.group("g", 1)
    ns.expect_group("g", "Pending")


def test_the_wheel_has_every_source_file_and_nothing_else(wheel):
    tracked = run("git", "ls-files", "shared", "producer", "workers", "cli", cwd=ROOT).split()
    packed = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert sorted(packed) == sorted(path.partition("/")[2] for path in tracked)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_without_extras_and_the_demo_with_them(origin, wheel, site, ns, tmp_path):
    url = wheel.as_uri() if origin == "wheel" else f"git+file://localhost{ROOT}"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    pip, program = (tmp_path / "env/bin" / name for name in ("pip", "kubeshard"))
    run(pip, "install", f"kubeshard @ {url}")
    reconciles(site, ns, program)
    refused = subprocess.run([program, "dashboard"], capture_output=True, text=True)
    assert "needs the dashboard extra" in refused.stderr
    run(pip, "install", f"kubeshard[sandbox,dashboard] @ {url}")
    assert "Every status is as expected." in run(program, "demo", "--check", cwd=tmp_path)


def test_the_dockerfiles_install_steps_work(site, ns, tmp_path):
    """On the files that .dockerignore admits, with this Python in place of the image's."""
    (source := tmp_path / "src").mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        run("cp", "-a", ROOT / name, source)
    text = (ROOT / "Dockerfile").read_text()
    for step in re.findall(r"^RUN (.+)", text, re.MULTILINE):
        step = step.replace("/src", str(source)).replace("/opt", str(tmp_path))
        default = re.search("ARG (.+)", text)[1]
        run("sh", "-c", f"{default}; {step.replace('python -m', f'{sys.executable} -m')}")
    shutil.rmtree(source)
    reconciles(site, ns, tmp_path / "kubeshard/bin/kubeshard")
