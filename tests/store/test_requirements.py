import pytest

from kubeshard.errors import SetupError
from kubeshard.store.node import Node
from kubeshard.store.requirements import check_server


class WithoutInfoInScripts(Node):
    """Has the server refuse INFO as Redis Enterprise does, by naming a command that it refuses."""

    def send(self, commands):
        return super().send(
            [
                ("EVAL", words[1].replace("'INFO', 'server'", "'SAVE'"), *words[2:])
                if words[0] == "EVAL"
                else words
                for words in commands
            ]
        )


def test_a_server_that_could_hide_a_failover_is_refused(sandbox):
    connect = sandbox.redis().client.connection_pool.make_connection
    check_server(Node(connect), "there")
    with pytest.raises(SetupError, match="not Redis Enterprise"):
        check_server(WithoutInfoInScripts(connect), "there")
