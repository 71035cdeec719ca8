"""What macros and hooks see when each node is built by a runner of its own, beside what plain dbt shows them."""

import base64
import json
import re
import subprocess
import zlib
from pathlib import Path

import pytest

from cosmos_k8s.execution.summary import compact
from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.protocol.requests import BuildNodes, Finish, Prepare, RunCommand

A, B, C, SEED = "model.shop.a", "model.shop.b", "model.shop.c", "seed.shop.s"


def run(project, parents, tasks, *, listed=(), hooks_in_every_pod=False, invocation=None, **fields):
    """Each task is a list of nodes, and is sent the changes to `graph` of its first node's parents."""
    nodes, invocation = [uid for task in tasks for uid in task], invocation or {}
    job = Prepare(nodes=nodes, parents=parents, listed=[*parents, *listed], hooks=not hooks_in_every_pod, **fields)
    prepared = project.run(job, **invocation)
    assert judge(job, prepared) is None
    invocation, contexts, results = invocation | {"run_context": prepared.run_context.packed}, {}, []
    logs = [project.log]

    def graph(unique_ids):
        return [contexts[uid]["graph"] for uid in unique_ids if "graph" in contexts.get(uid, ())]

    for task in tasks:
        job = BuildNodes(nodes=task, hooks=hooks_in_every_pod)
        report = project.run(job, graph=graph(parents[task[0]]), **invocation)
        contexts |= report.contexts
        results += compact(result for result in report.results.values() if result.kind != "operation")
        logs.append(project.log)
    results = [row | {"result": contexts[row["unique_id"]].get("result")} for row in results]
    job = Finish(results=results, hooks=hooks_in_every_pod)
    assert judge(job, project.run(job, graph=graph(contexts), **invocation)) is None, project.log
    project.log = "".join([*logs, project.log])
    return prepared.run_context, contexts


def hooks(start, end):
    return {
        "dbt_project.yml": "{name: shop, profile: shop, on-run-start: '{{start()}}', on-run-end: '{{end(results)}}'}",
        "macros/hooks.sql": f"""{{% macro start() %}}{{% if execute %}}{start}{{% endif %}}{{% endmacro %}}
            {{% macro end(results) %}}{{% if execute %}}{end}{{% endif %}}{{% endmacro %}}
            {{% macro see(value) %}}{{% if execute %}}{{{{ print('SEEN ' ~ value) }}}}{{% endif %}}{{% endmacro %}}""",
    }


def seen(log):
    return sorted(re.findall(r"SEEN (.*)", log))


@pytest.mark.parametrize("hooks_in_every_pod", [False, True])
def test_what_the_start_hook_and_a_model_put_in_graph_reaches_the_end_hook(project, hooks_in_every_pod):
    project.copy("hook-state")
    run(project, {"model.p.a": []}, [["model.p.a"]], hooks_in_every_pod=hooks_in_every_pod)
    assert project.sql("select note from analytics.notes") == [["model.p.a"]]
    assert project.log.count("OK hook: p.on-run-end") == 1


def test_the_end_hook_has_compiled_code_and_both_timings(project):
    project.copy("hook-results")
    run(project, {"model.p.a": []}, [["model.p.a"]])
    assert project.sql("select * from analytics.audit") == [[True, "compile,execute"]]


def test_graph_holds_what_it_would_in_one_dbt_build(project):
    start = """{% set table = run_query("select 1.50 as n, date '2024-01-02' as d, 'é' as t, 7 as i") %}
        {% do graph.update({'kept': {'table': table, 'row': table.rows[0], (1, 2): set([3]), 'gone': 1, 'list': [0],
            'at': modules.datetime.datetime(2024, 1, 2, 3, tzinfo=modules.pytz.utc), 'count': namespace(n=0),
            'column': api.Column('x', 'text'), 'span': modules.datetime.timedelta(hours=1)}}) %}
        {% do graph.nodes['model.shop.b'].config.meta.update({'marked': true}) %}"""
    note = """{% if execute %}{% do graph.kept.list.append(this) %}
        {% do graph.nodes[model.unique_id].update({'x': 1}) %}
        {% do graph.setdefault('new', {}).setdefault('names', []).append(model.name) %}{% endif %} select 1 as x"""
    child = """-- {{ ref('a') }}
        {% if execute %}{% set count = graph.kept.count %}{% set count.n = 5 %}{% do graph.kept.pop('gone') %}
        {{ see([graph.kept.list[1].identifier, graph.nodes['model.shop.b'].config.meta]) }}{% endif %}"""
    end = """{% set k = graph.kept %}{{ see([k.table.columns['n'].values(), k.table.column_names, k.row.d, k.row[3],
        k.table.column_types | map(attribute='null_values') | list | length, k[(1, 2)], k.at.isoformat(), k.count.n,
        k.column.data_type, k.span, 'gone' in k, k.list | map('string') | sort,
        k.list[1].include(database=false) | string,
        graph.new.names | sort, graph.nodes['model.shop.a'].x]) }}"""
    project.write(hooks(start, end) | {"models/a.sql": note, "models/b.sql": child + note, "models/c.sql": note})
    run(project, {A: [], B: [A], C: []}, [[A], [B], [C]])
    ours = seen(project.log)
    project.dbt("build")
    assert (ours, len(ours)) == (seen(project.log), 2)


def test_results_and_the_selection_are_those_of_one_dbt_build(project):
    end = """{% for r in results %}{% set node = r.node.to_dict() %}{% do node.pop('language', 0) %}
        {% for key in ('created_at', 'compiled_path', 'build_path') %}
        {% do node.update({key: key in node}) %}{% endfor %}
        {{ see([r.status | string, r.message, r.failures, r.adapter_response, r.thread_id[-8:], node,
            r.batch_results and r.batch_results.successful | map('first') | join,
            r.timing | map(attribute='name') | list, r.agate_table.rows | length if r.agate_table]) }}{% endfor %}
        {{ selection() }}{{ see([schemas | sort, database_schemas | sort]) }}"""
    selection = """{% macro selection() %}{% set args = invocation_args_dict %}
        {{ see([selected_resources | sort, args.select, args.exclude, args.which, flags.FULL_REFRESH]) }}
        {% endmacro %}"""
    batches = "materialized='incremental', incremental_strategy='microbatch', batch_size='year', begin='2024-01-01'"
    batches += ", event_time='t', concurrent_batches=false"  # or plain dbt 1.10 waits for ever
    unit = {"name": "u", "model": "a", "given": [{"input": "ref('e')", "format": "sql", "rows": "select 1 as x"}]}
    yaml = {"unit_tests": [unit | {"expect": {"rows": [{"x": 1}]}}]}
    project.write(
        hooks("{{ selection() }}", end)
        | {
            "macros/selection.sql": selection,
            "seeds/s.csv": "x\n1\n2\n",
            "models/e.sql": "{{ config(materialized='ephemeral') }} select 1 as x",
            "models/a.sql": "select * from {{ ref('e') }}",
            "models/a.yml": json.dumps(yaml),
            "models/b.sql": "{{ config(schema='other') }}{{ selection() }} select error(repeat('long ', 400)) as x "
            + "{{ config(materialized='table') }}",
            "models/c.sql": f"{{{{ config({batches}) }}}} select timestamp '2024-01-01' as t",
            "models/left_out.sql": "select 1 as x",
            "tests/t.sql": "select * from {{ ref('a') }}",
        }
    )
    ephemeral, test, unit = "model.shop.e", "test.shop.t", "unit_test.shop.a.u"
    parents = {A: [ephemeral], B: [], C: [], SEED: [], test: [A], unit: [A], ephemeral: []}
    tasks, flags = [[A, unit, test], [B, C, SEED]], ["--full-refresh"]
    fields = {"listed": ["model.shop.left_out"], "select": ["fqn:*"], "exclude": ["left_out"]}
    run(project, parents, tasks, invocation={"command_flags": flags}, **fields)
    ours = seen(project.log)
    project.database.unlink()
    project.dbt("build", "--select", "fqn:*", "--exclude", "left_out", *flags)
    assert len(ours) == 10
    assert "\n".join(ours).split(", ") == "\n".join(seen(project.log)).split(", ")


def test_no_secret_leaves_in_graph_or_results(project):
    keep = "{% do graph.update({model.name: {env_var('PLAIN'): run_query('select \\'' ~ env_var('PLAIN') ~ '\\'')}}) %}"
    model = f"{{% if execute %}}{keep}{{% endif %}} select '{{{{ env_var('PLAIN') }}}}' as x"
    project.write(
        hooks(keep, "{{ see(graph.a.keys() | list ~ results[0].node.compiled_code) }}") | {"models/a.sql": model}
    )
    shared, contexts = run(project, {A: []}, [[A]], invocation={"env": {"PLAIN": "hunter2"}, "secrets": ("hunter2",)})
    for packed in (shared.packed, contexts[A]["graph"], contexts[A]["result"]):
        text = zlib.decompress(base64.b64decode(packed)).decode()
        assert ("select" in text or "table" in text, "hunter2" in text) == (True, False)


def test_what_is_not_data_fails_the_macro_that_uses_it(project):
    model = "{% if execute %}{{ graph.loop.append(1) or '' }}{{ graph.helper('x') }}{% endif %} select 1 as x"
    start = "{% do graph.update({'helper': see, 'loop': []}) %}{% do graph.loop.append(graph.loop) %}"
    project.write(hooks(start, "") | {"models/a.sql": model})
    shared = project.run(Prepare(nodes=[A], parents={A: []}, listed=[A])).run_context
    assert "only data can pass" in project.run(BuildNodes(nodes=[A]), run_context=shared.packed).results[A].message


def test_a_project_that_only_reads_the_nodes_of_graph_passes_nothing_on(project):
    project.write({"models/a.sql": "select {{ graph.nodes | length if execute else 0 }} as x {# graph, results #}"})
    shared = project.run(Prepare(nodes=[A], parents={A: []}, listed=[A])).run_context
    assert (shared.read_by_children, shared.read_by_finish) == (False, False)
    assert project.run(BuildNodes(nodes=[A]), run_context=shared.packed).contexts == {A: {}}


def test_the_retry_of_a_command_shows_its_whole_selection(project):
    model = "{{ see(selected_resources | sort) }} select 1 as x"
    project.write(hooks("", "") | {"models/a.sql": "select 1 as x", "models/b.sql": model})
    project.run(RunCommand(command=["run"], done=[A]))
    assert seen(project.log) == [str([A, B])]


def test_a_password_that_is_part_of_a_name_is_restored_only_for_the_same_login(project):
    code = """if True:
        from dbt.adapters.duckdb import DuckDBAdapter as adapter
        from cosmos_k8s.runtime.dbt.values import Scrubber, Values
        (scrub := Scrubber()).add(["shop"])
        sent = Values(adapter, scrub, {"1.password": "shop"}).encode(adapter.Relation.create(schema="shop_audit"))
        logins = ({"1.password": "shop"}, {"2.password": "other"})
        print("shop" in str(sent), *(Values(adapter, scrub, login).decode(sent).schema for login in logins))"""
    output = subprocess.check_output([project.python, "-c", code], cwd=Path(__file__).parents[2], text=True)
    assert output.split() == ["False", "shop_audit", "*****_audit"]
