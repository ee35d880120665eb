"""Kubeconfigs that cannot be read."""

import pytest

from kubeshard.errors import SetupError
from kubeshard.kube.kubeconfig import find_clusters


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("users:\n- token: s3cret: [\n", "not valid YAML at line 2"),
        ("just words", "holds no clusters"),
        ("\x00\x01", "not valid YAML"),
        ("contexts: [s3cret]", "contexts are not a list of named entries"),
        ("contexts: []", "no current context"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: b}}]", "b is not defined"),
    ],
)
def test_a_broken_file_is_refused_without_quoting_it(tmp_path, text, expected):
    (tmp_path / "config").write_text(text)
    with pytest.raises(SetupError, match=expected) as failure:
        find_clusters(str(tmp_path / "config"))
    assert "s3cret" not in str(failure.value)
