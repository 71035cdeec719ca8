"""Holds dbt's target to the credentials class of the image's adapter, which drops an unknown key without a word."""

import shutil
from pathlib import Path
from typing import Any

from cosmos_k8s.protocol.login_settings import login_settings


def check_targets() -> None:
    """From now on, have dbt refuse a target if its adapter would ignore a key about logging in."""
    from dbt.config.profile import Profile
    from dbt.exceptions import DbtProfileError

    if not (load := getattr(Profile, "_credentials_from_profile", None)):
        print("cosmos-k8s: this dbt is too new for the target's keys to be checked against its adapter")
        return

    def checked(target: dict[str, Any], profile_name: str, target_name: str) -> Any:
        credentials = load(dict(target), profile_name, target_name)
        given = credentials.translate_aliases(target)
        unknown = {key: value for key, value in given.items() if not hasattr(credentials, str(key))}
        if names := sorted(login_settings(unknown)):
            raise DbtProfileError(
                f'Credentials in profile "{profile_name}", target "{target_name}" invalid: the installed '
                f"dbt-{credentials.type} would ignore {', '.join(names)}, and so connect in some other way. "
                "Upgrade the adapter, or take that out of the connection or the profile."
            )
        return credentials

    Profile._credentials_from_profile = staticmethod(checked)


def checking_command(executable: str) -> list[str]:
    """The same dbt with that check, if it is dbt-core's own script. Of any other program nothing is known."""
    try:
        path = Path(shutil.which(executable) or executable).resolve()
        with path.open("rb") as file:
            script = file.read(2000).decode()
    except (OSError, ValueError):
        return [executable]
    shebang = script.partition("\n")[0].removeprefix("#!").split()
    # An installer writes a line of sh in place of a path that is too long for a shebang.
    python = shebang if "python" in " ".join(shebang) else [str(path.with_name("python"))]
    if "\nfrom dbt.cli.main import cli\n" not in script or not shutil.which(python[0]):
        return [executable]
    code = (
        f"import sys;sys.path[:]=[{str(Path(__file__).parents[3])!r},*filter(None,sys.path)];"
        f"from dbt.cli.main import cli;from {__name__} import check_targets;check_targets();cli()"
    )
    return [*python, "-c", code]
