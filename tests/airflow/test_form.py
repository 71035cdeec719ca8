from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, BaseOperator
from airflow.sdk.definitions.param import process_params

from cosmos_k8s.airflow.task.form import Form, add_form, read_form
from cosmos_k8s.errors import ConfigError


def answers(conf, **dag_params):
    """What a task reads, after Airflow has checked the conf against the params."""
    dag = DAG("form", params=dag_params)
    add_form(dag)
    params = process_params(dag, BaseOperator(task_id="task"), conf, suppress_exception=False)
    return read_form({"params": params, "dag_run": SimpleNamespace(conf=conf)})


def test_an_untouched_or_emptied_form_changes_nothing():
    assert answers(None) == Form()
    assert answers(dict.fromkeys(vars(Form()))) == Form()
    assert answers(dict.fromkeys(vars(Form()), "")) == Form()


@pytest.mark.parametrize("text", [False, "False", "false", " no ", "0", 0, "None"])
def test_false_as_text_is_not_a_full_refresh(text):
    assert answers({"full_refresh": text}).full_refresh is False


def test_a_plain_conf_is_cleaned():
    conf = {
        "select": " tag:daily,tag:core\norders+ ",
        "exclude": ["a b", "c"],
        "full_refresh": "True",
        "vars": "{country: NZ}",
        "event_time_start": "2024-01-31",
        "event_time_end": "2024-02-02T12:00:00+13:00",
    }
    expected = Form(
        ("tag:daily,tag:core", "orders+"),
        ("a", "b", "c"),
        True,
        {"country": "NZ"},
        "2024-01-31T00:00:00",
        "2024-02-01T23:00:00",
    )
    assert answers(conf) == expected
    assert read_form({"params": {}, "dag_run": SimpleNamespace(conf=conf)}) == expected


def test_the_dags_own_param_is_the_default():
    assert answers({}, exclude="tag:slow").exclude == ("tag:slow",)


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"full_refresh": "flase"}, "give true or false"),
        ({"select": {"tag": "daily"}}, "give dbt selectors as text"),
        ({"vars": "country=NZ"}, "must map names to values"),
        ({"vars": "{a: "}, "must map names to values"),
        ({"event_time_start": "2024-01-01"}, "give both"),
        ({"event_time_start": "2024-01-01", "event_time_end": "2024-01-01"}, "must be before"),
        ({"event_time_start": "yesterday", "event_time_end": "2024-01-01"}, "give a time such as"),
    ],
)
def test_a_wrong_answer_is_refused(conf, message):
    with pytest.raises(ConfigError, match=message):
        answers(conf)
