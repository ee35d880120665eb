"""How long each example operator is, and its peer on kopf.

Every line that an author writes by hand counts, once ruff has formatted it, unless it is blank or
has only a comment or a docstring. That includes the CRD: classes here, and YAML for kopf. It leaves
out generated views, the peers' Kubernetes client, the roles that kopf's users write by hand, and
the database's manifests, which both sides import.
"""

import ast

from tests.support.servers import ROOT

OPERATORS = ("secret_copier", "reloader", "database")


def example(name):
    return ROOT / "examples" / name / f"{name}.py"


def ours_and_kopfs(name):
    peer = (ROOT / "benchmarks" / "peers").glob(f"kopf_{name}.*")
    return count(example(name)), sum(map(count, peer))


def count(path):
    text = path.read_text()
    docstrings = {
        number
        for node in (ast.walk(ast.parse(text)) if path.suffix == ".py" else ())
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for number in range(node.lineno, node.end_lineno + 1)
    }
    return sum(
        number not in docstrings and line.strip()[:1] not in ("", "#")
        for number, line in enumerate(text.splitlines(), 1)
    )
