"""From a connection and a ProfileConfig to the profile: which mapping applies, and the document dbt reads."""

from cosmos_k8s.errors import ProfileError, suggest
from cosmos_k8s.profiles.connection import Connection
from cosmos_k8s.profiles.mapping import ProfileMapping, build_target
from cosmos_k8s.profiles.profile import DEFAULT_NAME, Packer, Profile
from cosmos_k8s.profiles.warehouses import MAPPINGS
from cosmos_k8s.settings.config import ProfileConfig

# A connection of type "generic" says what it is for by having one of these.
_GENERIC_MARKERS = {"extra.clickhouse": "clickhouse", "extra.driver": "sqlserver", "extra.database": "sqlserver"}


def choose_mapping(connection: Connection, wanted: object = None) -> ProfileMapping:
    """`wanted` is a mapping, the name of an adapter, or None to go by the connection."""
    if isinstance(wanted, ProfileMapping):
        return wanted
    if wanted is None and connection.conn_type == "generic":
        marked = (name for marker, name in _GENERIC_MARKERS.items() if marker in connection.values)
        wanted = connection.values.get("extra.type") or next(marked, None)
    if wanted is None:
        by_type = {kind: mapping for mapping in MAPPINGS.values() for kind in mapping.conn_types}
        if connection.conn_type in by_type:
            return by_type[connection.conn_type]
        problem = (
            f"Connection {connection.conn_id!r} has the type {connection.conn_type!r}, which names no warehouse."
            f"{suggest(connection.conn_type, by_type)}"
        )
    elif not isinstance(wanted, str):
        problem = f"profile_mapping cannot be a {type(wanted).__name__}."
    elif wanted in MAPPINGS:
        return MAPPINGS[wanted]
    else:
        problem = f"There is no mapping for the adapter {wanted!r}.{suggest(wanted, MAPPINGS)}"
    raise ProfileError(
        f"{problem} Set profile_args['type'] to one of {', '.join(sorted(MAPPINGS))}; or set profile_mapping to a "
        "cosmos_k8s.profiles.mapping.ProfileMapping of your own."
    )


def connection_profile(connection: Connection, config: ProfileConfig) -> Profile:
    mapping = choose_mapping(connection, config.profile_mapping or config.profile_args.get("type"))
    target = build_target(mapping, connection, config.profile_args)
    name = config.profile_name or DEFAULT_NAME
    packer = Packer()
    outputs = {config.target_name: packer.pack(target.values)}
    files = packer.finish({name: {"target": packer.pack(config.target_name), "outputs": outputs}})
    return Profile(files, name, config.target_name, target.env, tuple(packer.secrets), tuple(target.notes))
