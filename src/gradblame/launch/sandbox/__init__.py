"""Keeps a rerun from changing the user's files and from reaching any service.

A seccomp filter stops the program at each system call on a path or an address, and its tracer redirects or refuses the
call. So it holds for Python, C and shells alike, and needs neither root nor the user namespaces that containers forbid.
It guards against accidents, and not against a hostile program.
"""
