"""How a table of fields, a connection and the user's profile_args become one dbt target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from pydantic_core import to_jsonable_python

from cosmos_k8s.errors import ProfileError, suggest
from cosmos_k8s.profiles.connection import Connection
from cosmos_k8s.profiles.fields import Field, Kind, NotOnWorkerError, integer, text
from cosmos_k8s.protocol.login_settings import login_settings
from cosmos_k8s.protocol.reruns import RerunRule


@dataclass
class Target:
    """A dbt target in the making. A mapping's `quirks` function edits `values`, `env` and `notes`."""

    connection: Connection
    values: dict[str, Any] = field(default_factory=dict, repr=False)
    env: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)

    def take(self, source: str, kind: Kind = text) -> Any:
        """Return the first of these connection fields that is set, or None. Fields never taken are reported."""
        for name in source.split():
            if name in self.connection.values:
                self.used.add(name)
                try:
                    return kind(self.connection.values[name])
                except ValueError as error:
                    self.refuse(f"{name} {error}.")
        return None

    def offer(self, **values: Any) -> None:
        """Set the keys that have no value yet."""
        for key, value in values.items():
            if value is not None:
                self.values.setdefault(key, value)

    def refuse(self, reason: str) -> NoReturn:
        raise ProfileError(f"Connection {self.connection.conn_id!r}: {reason}") from None


@dataclass(frozen=True)
class ProfileMapping:
    """One warehouse: dbt's adapter `type`, the target's keys, and a function for what a table cannot say.

    `aliases` are the adapter's other spellings of a key. dbt refuses a target that has both.
    `unsupported` lists extras that the provider's hook obeys and the adapter cannot, where the name alone does not
    show that it is about logging in.
    """

    type: str
    fields: Mapping[str, Field]
    conn_types: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    quirks: Callable[[Target], None] | None = None
    unsupported: str = ""
    reruns: RerunRule = field(default_factory=RerunRule)

    def field_of(self, key: str) -> Field | None:
        return Field("", integer) if key == "threads" else self.fields.get(self.aliases.get(key, key))


def build_target(mapping: ProfileMapping, connection: Connection, profile_args: Mapping[str, Any]) -> Target:
    """Precedence, highest first: profile_args, the connection, the mapping's defaults. An argument of None unsets."""
    target = Target(connection, {"type": mapping.type}, used={"extra.type"})
    target.used.update(f"extra.{key}" for key in profile_args)
    arguments = {
        mapping.aliases.get(key, key): _argument(mapping, target, key, value)
        for key, value in profile_args.items()
        if key != "type"
    }
    for key, spec in mapping.fields.items():
        if key in arguments:
            target.used.update(_source(key, spec).split())
        else:
            target.offer(**{key: target.take(_source(key, spec), spec.kind or text)})
    target.offer(**arguments)
    if mapping.quirks:
        mapping.quirks(target)
    target.offer(**{key: spec.default for key, spec in mapping.fields.items()})
    target.values = {key: value for key, value in (target.values | arguments).items() if value is not None}

    missing = [
        f"{key} ({_where_to_set(key, spec)})"
        for key, spec in mapping.fields.items()
        if spec.required and target.values.get(key) in (None, "")
    ]
    _refuse_unread_logins(mapping, target)
    if ignored := sorted(connection.values.keys() - target.used):
        target.notes.append(
            f"Connection {connection.conn_id!r}: ignored {', '.join(ignored)}, which the {mapping.type} mapping does "
            "not use. profile_args can set any key of the dbt target."
        )
    if missing:
        target.refuse(" ".join([f"the {mapping.type} target lacks {' and '.join(missing)}.", *target.notes]))
    return target


def _refuse_unread_logins(mapping: ProfileMapping, target: Target) -> None:
    # A source that lost to an earlier one of the same key was read, as the hook reads it.
    read = target.used.union(*(_source(key, spec).split() for key, spec in mapping.fields.items()))
    extras = {name: value for name, value in target.connection.values.items() if name.startswith("extra.")}
    unread = {name.removeprefix("extra."): value for name, value in extras.items() if name not in read}
    if names := sorted(login_settings(unread, mapping.unsupported)):
        target.refuse(
            f"dbt-{mapping.type} cannot follow {', '.join(f'extra.{name}' for name in names)}, so it would not connect "
            f"as the connection says. Use a connection without that, or overrule it with "
            f"profile_args[{names[0].partition('.')[0]!r}], where None does without it."
        )


def _argument(mapping: ProfileMapping, target: Target, key: str, given: Any) -> Any:
    spec = mapping.field_of(key)
    try:
        value = to_jsonable_python(given)
    except ValueError:
        raise ProfileError(f"profile_args[{key!r}] must be text, a number, a boolean, a list or a dict.") from None
    if isinstance(value, str) and "{{" in value and "env_var" in value:
        target.notes.append(f"profile_args[{key!r}] reaches dbt as text. For Jinja, use profiles_yml_filepath.")
    if spec is None and value is not None:
        # Adapters gain keys all the time, so this is no error. The runner asks the adapter itself.
        hint = suggest(key, [*mapping.fields, *mapping.aliases, "threads"])
        target.notes.append(f"profile_args[{key!r}] is not in the {mapping.type} mapping; dbt gets it as it is.{hint}")
    if spec is None or value is None:
        return value
    try:
        return (spec.kind or text)(value)
    except NotOnWorkerError as error:
        target.notes.append(f"profile_args[{key!r}] {error}; dbt will look for it in the pod.")
        return value
    except ValueError as error:
        raise ProfileError(f"profile_args[{key!r}] {error}.") from None


def _source(key: str, spec: Field) -> str:
    return f"extra.{key}" if spec.source is None else spec.source


def _where_to_set(key: str, spec: Field) -> str:
    places = [f"the connection's {name}" for name in _source(key, spec).split()[:1]]
    return "set " + " or ".join([*places, f"profile_args[{key!r}]"])
