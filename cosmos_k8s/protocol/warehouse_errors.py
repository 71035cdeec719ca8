"""Tells, from an adapter's words, the errors that may pass from those that will not. dbt reports nothing else."""

import re

_REFUSED_LOGIN = re.compile(
    r"authenticat|password|pg_hba|certificate|(database|role) \S+ does not exist|token.{0,40}expired|expired.?token",
    re.I,
)
_AT_ONCE = re.compile(
    r"connection (refused|reset|already closed|timed out|aborted)|server closed the connection|could not connect"
    r"|terminating connection|connection to server|ssl (syscall error|connection has been closed)"
    r"|the database system is (starting up|shutting down|in recovery)|temporary failure in name resolution"
    r"|deadlock detected|could not serialize access|could not open relation with oid|tuple concurrently"
    r"|pg_namespace_nspname_index|could not set lock on file",
    re.I,
)
_LATER = re.compile(
    r"connect|time[sd]? ?out|deadlock|serializ|concurrent|\block(ed|s)?\b|rate.?limit|throttl|quota|too many"
    r"|unavailable|temporar|try again|retry|internal ?(server )?error|backend ?error|bad gateway|\b(429|50[0234])\b"
    r"|cancel|abort|expired|out of (shared )?memory|no space|resources exceeded|host name|incident",
    re.I,
)
# Words such as these say that the SQL is at fault, whatever the names quoted beside them.
_WRONG_SQL = re.compile(
    r"(column|relation|function|table|type) \S+ does not exist|syntax error|invalid (identifier|input syntax)"
    r"|unrecognized name|sql compilation error|unresolved_column|(binder|parser|catalog) error(?!.*conflict)",
    re.I,
)


def is_refused_login(message: str) -> bool:
    return bool(_REFUSED_LOGIN.search(message))


def is_momentary(message: str) -> bool:
    """Whether it is worth trying again within seconds, in the same pod."""
    return bool(_AT_ONCE.search(message)) and not is_refused_login(message)


def may_pass(message: str) -> bool:
    """Whether a later try could end differently. It errs towards yes: a wasted retry costs less than a failed run."""
    # dbt's first and last lines hold the model's name and path, and Postgres quotes its SQL.
    words = re.sub(r"(?m)^\s*(.* Error in \w+ \S+ \(.*\)|compiled code at .*|LINE \d+:.*)$", "", message)
    if _WRONG_SQL.search(words):
        return False
    return bool(_AT_ONCE.search(words) or _LATER.search(words) or _REFUSED_LOGIN.search(words))
