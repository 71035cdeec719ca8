"""An error is retried unless it is known to be permanent, whatever the names in it."""

import pytest

from cosmos_k8s.protocol.warehouse_errors import is_momentary, is_refused_login, may_pass

PASSING = [
    "1023",  # all that dbt-redshift keeps of a serializable isolation violation
    "table 104321 dropped by concurrent transaction",
    "relation with OID 16388 does not exist",
    "Invalid SessionHandle: SessionHandle [4d00c5b7-2ee4-448a-92de-cb04deb773b6]",
    'TrinoQueryError(type=INTERNAL_ERROR, name=NO_NODES_AVAILABLE, message="No nodes available to run query")',
    'TrinoUserError(type=USER_ERROR, name=ADMINISTRATIVELY_KILLED, message="Query killed. No message provided.")',
    "390111 (08001): Session no longer exists. New login required to access the service.",
    "Exceeded rate limits: too many table update operations for this table.",
    "ICEBERG_COMMIT_ERROR: Failed to commit Iceberg update to table",
    "Code: 242. DB::Exception: Table is in readonly mode. (TABLE_IS_READ_ONLY)",
    "('08S01', '[08S01] [Microsoft][ODBC Driver 18 for SQL Server]Communication link failure (0) (SQLExecDirectW)')",
    "ORA-03113: end-of-file on communication channel",
    'TransactionContext Error: Catalog write-write conflict on create with "orders"',
    'duplicate key value violates unique constraint "pg_namespace_nspname_index"',
    'connection to server at "db" (192.0.2.1), port 5432 failed: FATAL:  password authentication failed for user "a"',
    "words that no warehouse has used yet",
]
# {} is the name of a column, a table or a model.
PERMANENT = [
    'column "{}" does not exist',
    "column a.{} does not exist",
    "function {}(integer, text) does not exist",
    'null value in column "{}" of relation "orders" violates not-null constraint',
    'invalid input syntax for type integer: "{}"',
    "permission denied for table {}",
    "000904 (42000): SQL compilation error: error line 1 at position 7\ninvalid identifier '{}'",
    "Unrecognized name: {} at [3:5]",
    "Not found: Table p:d.{} was not found in location EU",
    "[UNRESOLVED_COLUMN.WITH_SUGGESTION] A column, variable, or function parameter with name `{}` cannot be resolved.",
    "TrinoUserError(type=USER_ERROR, name=COLUMN_NOT_FOUND, message=\"line 1:8: Column '{}' cannot be resolved\")",
    "COLUMN_NOT_FOUND: line 1:8: Column '{}' cannot be resolved",
    "Code: 47. DB::Exception: Unknown expression identifier `{}` in scope SELECT 1. (UNKNOWN_IDENTIFIER)",
    "('42S22', \"[42S22] [Microsoft][ODBC Driver 18 for SQL Server][SQL Server]Invalid column name '{}'. (207)\")",
    'ORA-00904: "{}": invalid identifier',
    'Binder Error: Referenced column "{}" not found in FROM clause!',
    "Could not find profile named '{}'",
]
NAMES = ["cancelled_at", "retry_count", "password_hash", "authenticated", "syntax_error", "TYPE_MISMATCH"]


def in_model(text, name):
    return f"Database Error in model {name} (models/{name}.sql)\n  {text}\n  compiled code at target/{name}.sql"


@pytest.mark.parametrize("text", PASSING)
def test_what_may_pass_is_retried(text):
    assert all(may_pass(in_model(f'{text}\n  while updating relation "{name}"', name)) for name in NAMES)


@pytest.mark.parametrize("text", PERMANENT)
def test_what_is_permanent_is_not(text):
    for name in NAMES:
        message = in_model(text.format(name), name)
        assert not (may_pass(message) or is_momentary(message) or is_refused_login(message)), name


def test_a_value_in_quotes_is_not_the_warehouses_word():
    assert not is_momentary('could not convert "connection refused" to a number')
    assert may_pass('could not read block 7 of relation "syntax error"')
    assert is_momentary("('Connection aborted.', ConnectionResetError(104, 'Connection reset by peer'))")


def test_a_refused_login_is_not_tried_again_at_once():
    assert is_refused_login(PASSING[-2])
    assert not is_momentary(PASSING[-2])
    assert is_momentary(PASSING[-3])
