"""Lists and watches clusters, and turns what changes into due keys."""
