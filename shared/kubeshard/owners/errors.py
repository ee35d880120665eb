"""The errors of an owner lookup. A lookup that fails returns no partial result."""

from kubeshard.errors import KubeshardError

NODE_IS_NO_OWNER = "node is not a valid owner"


class OwnerError(KubeshardError):
    pass


class OwnerNotFound(OwnerError):
    """A well-known controller in the chain does not exist, or was recreated with another UID."""


class OwnershipCycle(OwnerError):
    """The chain returns to itself, or is too long to be real."""


class InvalidKey(OwnerError):
    pass


class OwnerLookupFailed(OwnerError):
    """A kind is unknown, a permission is missing, or the cluster did not answer."""


class NodeInvalidOwner(OwnerError):
    """The chain reaches a Node, as a static pod's does."""
