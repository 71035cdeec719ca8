import pytest

import cosmos_k8s
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.settings.arguments import check_names
from cosmos_k8s.settings.from_cosmos import REPLACED


@pytest.mark.parametrize("owner", REPLACED)
def test_each_name_of_cosmoss_is_refused_with_its_replacement(owner):
    from cosmos_k8s.airflow.dag.builder import _operator_arguments

    for name, advice in REPLACED[owner].items():
        with pytest.raises((ConfigError, ImportError)) as raised:
            if owner == "operator_args":
                check_names([name], _operator_arguments(), owner)
            elif owner.endswith("Config"):
                getattr(cosmos_k8s, owner)(**{name: True})
            else:
                getattr(cosmos_k8s if owner == "cosmos_k8s" else getattr(cosmos_k8s, owner), name)
        assert name in str(raised.value) and advice in str(raised.value)
