"""Finds the healthy nodes that fit some criteria, and calls your code when that set changes."""

from kubeshard.nodematch.match import Match, Toleration, match_problem, validate_match
from kubeshard.nodematch.matcher import NodeEnableDisabler, NodeMatcher
from kubeshard.nodematch.verdict import PERMITS, Survey, survey, survey_live
from kubeshard.nodematch.views import RESERVED_IP, Node, Pod

__all__ = [
    "PERMITS",
    "RESERVED_IP",
    "Match",
    "Node",
    "NodeEnableDisabler",
    "NodeMatcher",
    "Pod",
    "Survey",
    "Toleration",
    "match_problem",
    "survey",
    "survey_live",
    "validate_match",
]
