import pytest

from cosmos_k8s.errors import ConfigError
from cosmos_k8s.image.project import stage


@pytest.fixture
def project(tmp_path):
    for name in ("shop/dbt_project.yml", "shop/plugin.yml", "shop/key.pem", "shop/.env", "other/target/manifest.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("name: shop")
    return tmp_path / "shop"


def test_a_plugins_files_go_in_when_they_are_named_and_keep_their_places(project, tmp_path):
    stage(project, copy := tmp_path / "copy", {}, {}, ["plugin.yml", "../other/target/manifest.json"])
    copied = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
    assert copied == {"shop/dbt_project.yml", "shop/plugin.yml", "other/target/manifest.json"}


def test_a_model_called_profiles_keeps_its_tests_and_a_real_profile_stays_out(project, tmp_path):
    for folder, text in (("models", "models: [{name: profiles}]"), ("macros", "shop: {outputs: {}}")):
        (project / folder).mkdir()
        (project / folder / "profiles.yml").write_text(text)
    stage(project, copy := tmp_path / "copy", {}, {})
    assert [path.parent.name for path in copy.rglob("profiles.yml")] == ["models"]


@pytest.mark.parametrize("path", ["missing.yml", ".env"])
def test_a_file_that_cannot_go_in_is_named(project, tmp_path, path):
    with pytest.raises(ConfigError, match=f"--include {path} gives no file"):
        stage(project, tmp_path / "copy", {}, {}, [path])
