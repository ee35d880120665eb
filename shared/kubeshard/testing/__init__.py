"""Test doubles, for testing a controller without any server."""

from kubeshard.testing.context import FakeContext
from kubeshard.testing.doubles import FakeOwnerFetcher, FakeRecorder, FakeWorkQueue, NilOwnerFetcher

__all__ = ["FakeContext", "FakeOwnerFetcher", "FakeRecorder", "FakeWorkQueue", "NilOwnerFetcher"]
