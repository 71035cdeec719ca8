"""What every backend hands to the runner: its own code, and the files of a request."""

import base64
import io
import json
import zipfile
from functools import cache
from pathlib import Path

from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol import layout, requests

Files = dict[str, bytes]

NO_IMAGE = "No image is set; give ExecutionConfig(image=...) an image that has dbt and the project."


def request_files(request: requests.Request, profile: Profile) -> Files:
    own = {layout.REQUEST_PART: requests.encode(request), layout.SCRUB_FILE: json.dumps(profile.secrets).encode()}
    return profile.files | own


def as_line(files: Files) -> bytes:
    """For an exec's standard input."""
    return json.dumps({name: base64.b64encode(content).decode() for name, content in files.items()}).encode() + b"\n"


@cache
def runtime_archive() -> str:
    """The protocol and runtime packages as a zip that Python can import from, in base64."""
    buffer, root = io.BytesIO(), Path(__file__).parents[1]
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("cosmos_k8s/__init__.py"), b"")
        for file in sorted(file for package in ("protocol", "runtime") for file in (root / package).rglob("*.py")):
            entry = zipfile.ZipInfo(file.relative_to(root.parent).as_posix())
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(buffer.getvalue()).decode()


def bootstrap(module: str, root: str = layout.ROOT) -> str:
    """Python that starts one of the runtime's programs. The project's folder is taken off the import path first."""
    archive, packed = (
        path.replace(layout.ROOT, root, 1)
        for path in (f"{layout.WORK_DIR}/{module}.zip", f"{layout.PAYLOAD_DIR}/runtime")
    )
    return (
        f"import sys;sys.path[:]=[{archive!r},*filter(None,sys.path)];"
        f"import binascii;f=open({archive!r},'wb');"
        f"f.write(binascii.a2b_base64(open({packed!r}).read()));f.close();"
        f"sys.path_importer_cache.clear();from cosmos_k8s.runtime.{module} import main;main()"
    )
