"""A pod's life cycle."""

from harness import compare, container, pod

compare("a container that succeeds", pod(container("echo out; echo err >&2")), output="out\n")
