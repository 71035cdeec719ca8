"""Which settings decide who logs in, where, and how safely. One of these that nothing reads is an error, not a note.

Airflow's side asks this of a connection's extras, and the runner of the keys that the image's adapter does not know.
Several hooks hand every extra to their driver, so no list of names could be whole. These are the words in such names.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_WORDS = re.compile(
    r"ssl|tls|cert|verif|secure|encrypt|trust|wallet|auth(?!or$)|passw|passf|passp|pwd|secret|token|credential|keytab"
    r"|keyfile|kerberos|krb|gss|saml|oidc|identity|principal|federat|impersonat|anonymous|tenant|client_id|conn_id"
    r"|external_id|profile|prox(y|ies)|endpoint|header|unix_sock|serverless|work_?group|quota_project"
    r"|(^|_)(iam|idp|idc|jwt|key|roles?|user(name)?|login|scopes?|host(name|addr)?|port|azure)(_|$)",
    re.I,
)
_UNRELATED = re.compile(r"timeout|duration|user_agent", re.I)
# Connection forms save every tick box. For these the default is a tick, and for the rest it is none.
_TRUE_BY_DEFAULT = ("verify", "ocsp_fail_open")


def login_settings(settings: Mapping[str, Any], also: str = "") -> Iterator[str]:
    """Yield the names of those that ask for anything, as `outer.inner` where nested. `also` lists further names."""
    for name, value in settings.items():
        default = "true" if name in _TRUE_BY_DEFAULT else "false"
        if value in (None, "", {}, []) or str(value).lower() == default:
            continue
        if name in also.split() or (_WORDS.search(str(name)) and not _UNRELATED.search(name)):
            yield name
        elif isinstance(value, Mapping):
            yield from (f"{name}.{inner}" for inner in login_settings(value))
