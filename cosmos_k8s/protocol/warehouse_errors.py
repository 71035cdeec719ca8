"""Tells, from an adapter's words, the errors that no retry can cure from the rest. dbt reports nothing else.

Every pattern is a phrase, or a code with its punctuation, so that the name of a column or a model cannot match.
"""

import re

_PERMANENT = re.compile(
    # dbt, about the project or the profile
    r"^\s*(compilation|parsing) error|could not find (profile|adapter|selector)|does not have a target named"
    r"|credentials in profile .* invalid|no dbt_project\.yml found|package\(s\) specified in|found a cycle"
    r"|no such (option|command)|env var required|is not valid for (this adapter|clickhouse)"
    r"|could not find (a macro|an incremental strategy)"
    # Words that many warehouses share
    r"|syntax error|permission denied for|access denied: |insufficient privileges|divi(sion|de) by zero"
    r"|(column|relation|table|view|type|schema) \S+ (of relation \S+ )?(does not|doesn't) exist"
    # Postgres and Redshift
    r"|(function|operator) .*does not exist|invalid input (syntax|value)|violates \S+( key)? constraint|is ambiguous"
    r"|must appear in the group by|missing from-clause|specified more than once|value too long|cannot be matched"
    r"|is of type .* but expression|(integer|bigint|value) out of range|numeric field overflow|must be owner of"
    r"|more than one row returned|cannot affect row a second time|cannot cast type|cannot be nested"
    r"|must have the same number of columns|must be type boolean"
    # Snowflake
    r"|sql (compilation|access control) error|invalid identifier|value .*is not recognized|duplicate row detected"
    # BigQuery
    r"|unrecognized name|not found: (table|dataset)|function not found|no matching signature|must match at most one"
    r"|exceeded limit for bytes billed"
    # DuckDB
    r"|(binder|parser|catalog|conversion|constraint|invalid input) error(?!.*conflict)"
    # SQL Server, MySQL and StarRocks; Oracle
    r"|invalid (column|object) name|incorrect syntax|error in your sql syntax|unknown column"
    r"|ora-(009\d\d|00001|01400|01476|01722):"
    # The error names of Trino and Athena, Spark and Databricks, and ClickHouse
    r"|(name=|[\[(]|^\s*)(?-i:(PARSE_)?SYNTAX_ERROR|(COLUMN|TABLE|TABLE_OR_VIEW|SCHEMA|FUNCTION)_NOT_FOUND"
    r"|(DATA)?TYPE_MISMATCH|DIVI(SION|DE)_BY_ZERO|INVALID_CAST_ARGUMENT|CAST_INVALID_INPUT|AMBIGUOUS_(NAME|REFERENCE)"
    r"|UNRESOLVED_(COLUMN|ROUTINE)|UNKNOWN_(IDENTIFIER|TABLE|FUNCTION)|NOT_AN_AGGREGATE"
    r"|ILLEGAL_(TYPE_OF_ARGUMENT|AGGREGATION))[\]).,:]",
    re.I | re.M,
)
_REFUSED_LOGIN = re.compile(
    r"authentication (failed|token)|(failed|unable) to authenticate|no password supplied|or password|pg_hba\.conf"
    r"|(login|logon) (failed|denied)|access denied for user|certificate (verify|has|expired)|valid client certificate"
    r"|(database|role) .{0,70}does not exist|token .{0,40}(expired|invalid)|invalid (\w+ )?access token|\(expiredtoken",
    re.I,
)
_MOMENTARY = re.compile(
    r"connection (refused|reset|already closed|timed out|aborted)|server closed the connection|could not connect"
    r"|terminating connection|connection to server|ssl (syscall error|connection has been closed)"
    r"|the database system is (starting up|shutting down|in recovery)|temporary failure in name resolution"
    r"|deadlock detected|could not serialize access|could not open relation with oid|tuple concurrently"
    r"|could not set lock on file",
    re.I,
)
# Two sessions made the same schema or table at once.
_CATALOG_RACE = re.compile(r'unique constraint "pg_(namespace|type|class)_')
# dbt's heading and last line, Postgres's quotation of the SQL, and a name or a value in quotes.
_USERS_OWN = re.compile(r"""(?<=Error) in \w+ \S+ \(.*\)$|compiled code at .*|LINE \d+:.*|(?<=\w )(["'`]).*?\1""", re.M)


def is_refused_login(message: str) -> bool:
    return bool(_REFUSED_LOGIN.search(_own_words(message)))


def is_momentary(message: str) -> bool:
    """Whether it is worth trying again within seconds, in the same pod."""
    known = _CATALOG_RACE.search(message) or _MOMENTARY.search(_own_words(message))
    return bool(known) and may_pass(message) and not is_refused_login(message)


def may_pass(message: str) -> bool:
    """Whether a later try could end differently. Any error could, unless it is known not to."""
    return bool(_CATALOG_RACE.search(message)) or not _PERMANENT.search(_own_words(message))


def _own_words(message: str) -> str:
    return _USERS_OWN.sub(lambda found: "_" if found[1] else "", message)
