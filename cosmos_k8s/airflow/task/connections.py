"""Reads the profile that a ProfileConfig names. Call it when a task runs, so that a rotated password is picked up."""

import logging

from airflow.sdk import BaseHook
from airflow.sdk.log import mask_secret

from cosmos_k8s.profiles.build import connection_profile
from cosmos_k8s.profiles.connection import Connection, make_connection
from cosmos_k8s.profiles.own import own_profile
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.settings.config import ProfileConfig

log = logging.getLogger(__name__)


def load_profile(config: ProfileConfig) -> Profile:
    """Return the profile, with its secrets already masked in the task's log."""
    if config.conn_id is not None:
        profile = connection_profile(_read_connection(config.conn_id), config)
    elif config.profiles_yml_filepath is not None:
        profile = own_profile(config.profiles_yml_filepath, config.profile_name, config.target_name)
    else:
        profile = Profile({}, config.profile_name, config.target_name)
    for secret in profile.secrets:
        mask_secret(secret)
    for note in profile.notes:
        log.warning("%s", note)
    return profile


def _read_connection(conn_id: str) -> Connection:
    found = BaseHook.get_connection(conn_id)
    # Not extra_dejson: it takes broken JSON for no extras at all, which would drop sslmode or a role.
    return make_connection(
        conn_id,
        found.conn_type,
        found.extra,
        host=found.host,
        login=found.login,
        password=found.password,
        schema=found.schema,
        port=found.port,
    )
