"""`cosmos-k8s image` with a real builder, a private git server on loopback, and files outside the project."""

import base64
import json
import os
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cosmos_k8s.image.programs import ProgramError, run

TOKEN = "token-of-the-git-server"
PASSWORD = "password-of-the-warehouse"
SECRET = "DBT_ENV_SECRET_GIT_TOKEN"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o600)
    return folder


class GitHandler(BaseHTTPRequestHandler):
    """git's own HTTP backend, behind a password."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != "Basic " + base64.b64encode(f"ci:{TOKEN}".encode()).decode():
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1", "REQUEST_METHOD": self.command}
        env |= {"PATH_INFO": path, "QUERY_STRING": query, "CONTENT_TYPE": self.headers.get("Content-Type", "")}
        answer = subprocess.run(["git", "http-backend"], env=os.environ | env, input=body, capture_output=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer.stdout)

    do_POST = do_GET


@pytest.fixture
def git_host(cluster, tmp_path):
    files = {"dbt_project.yml": "name: private", "macros/answer.sql": "{% macro answer() %}42{% endmacro %}"}
    repository = write(tmp_path / "git/private", files)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in ("init", "add .", "commit --message=first", "tag v1"):
        run("git", "-C", repository, *identity, *command.split())
    with ThreadingHTTPServer(("127.0.0.1", 0), GitHandler) as server:
        server.root = str(repository.parent)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_private_and_outside_packages_are_installed_and_no_credential_is_left(
    images, cluster, git_host, airflow, warehouse, tmp_path
):
    url = f"http://ci:{{{{ env_var('{SECRET}') }}}}@{git_host}/private"
    files = {
        "team/my shop/dbt_project.yml": "{name: shop, profile: real, macro-paths: [../macros]}",
        "team/my shop/packages.yml": f'packages: [{{git: "{url}", revision: v1}}, {{local: ../../libs/dates}}]',
        "team/my shop/models/answer.sql": "{{ config(alias=target.name ~ '_' ~ var('region')) }}"
        "select {{ private.answer() }} + {{ dates.week() }} + {{ dozen() }} as x",
        "team/macros/dozen.sql": "{% macro dozen() %}12{% endmacro %}",
        "libs/dates/dbt_project.yml": "name: dates",
        "libs/dates/macros/week.sql": "{% macro week() %}7{% endmacro %}",
        **{f"team/my shop/{name}": PASSWORD for name in ("profiles.yml", ".env", ".git/config", "key.json")},
    }
    project, tag = write(tmp_path, files) / "team/my shop", "localhost/e2e-packages:1"
    options = ("--vars", "{region: eu}", "--network=host", "--secret", SECRET)

    with pytest.raises(ProgramError, match="`dbt deps` failed") as refused:
        images.build(project, tag, *options, env={SECRET: "a-mistyped-token"})
    assert "a-mistyped-token" not in str(refused.value)
    assert not (project / "target").exists()

    images.build(project, tag, *options, env={SECRET: TOKEN})
    manifest = project / "target/manifest.json"
    assert json.loads(manifest.read_text())["nodes"]["model.shop.answer"]["alias"] == "prod_eu"

    archive = tmp_path / "image.tar"
    cluster.engine.builder.save(tag, archive)
    names = set()
    with tarfile.open(archive) as image:
        (entry,) = json.load(image.extractfile("manifest.json"))
        config = image.extractfile(entry["Config"]).read()
        assert TOKEN.encode() not in config
        assert json.loads(config)["config"]["User"] == "10001:0"
        for layer_name in entry["Layers"]:
            with tarfile.open(fileobj=image.extractfile(layer_name)) as layer:
                for member in layer:
                    names.add(member.name)
                    content = layer.extractfile(member).read() if member.isfile() else b""
                    assert TOKEN.encode() not in content, member.name
                    assert PASSWORD.encode() not in content, member.name
    assert not [name for name in names if ".git" in name.split("/")]
    assert any("/dbt/cli/__pycache__/main." in name for name in names)

    # The pod has no token, and is not root.
    cluster.load_archive(archive)
    source = """
        from cosmos_k8s import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig
        dag = DbtDag(
            dag_id=DAG_ID,
            project_config=ProjectConfig(manifest_path=MANIFEST, dbt_vars={"region": "eu"}),
            profile_config=ProfileConfig(conn_id=CONN_ID, profile_args={"schema": "analytics"}),
            execution_config=ExecutionConfig(image=IMAGE),
        )
    """
    airflow.dag(source, IMAGE=tag, MANIFEST=str(manifest), CONN_ID=warehouse.conn_id).trigger().wait("success")
    assert warehouse.sql("select x from analytics.prod_eu") == [(61,)]
