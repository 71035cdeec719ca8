"""`make bench`: astronomer-cosmos and this package, side by side. Nothing else should run on the machine meanwhile."""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from cosmos_k8s.sandbox.offline import find_engine
from e2e.benchmarks.chart import draw
from e2e.benchmarks.contenders import DAGS, RATIOS
from e2e.benchmarks.loading import tenfold, time_load, time_plan
from e2e.benchmarks.runs import add_dag, airflow_for, time_run
from e2e.benchmarks.workloads import LARGE, SMALL, WIDE
from e2e.harness.sandbox import bring_up

OUTPUT = Path(__file__).parents[2] / "build/bench.json"


def scaling(images, wanted, rounds):
    """This package alone, at 2,000 models and at ten times that."""
    if names := list(filter(wanted, ("plan", "plan_10x", "dag_build_10x", "task_start_10x"))):
        small, wide = (images(workload.files()).manifest for workload in (SMALL, WIDE))
        huge = tenfold(wide, WIDE.models)
        for name in names * rounds:
            if name.startswith("plan"):
                yield name, time_plan(wide if name == "plan" else huge)
            else:
                yield name, time_load("ours", small, huge, for_task=name.startswith("task"))


def measurements(postgres, images, wanted, rounds):
    yield from scaling(images, wanted, rounds)
    for side, prefix in (("ours", ""), ("cosmos", "cosmos_")):
        for name in filter(wanted, (f"{prefix}dag_build", f"{prefix}task_start")):
            manifests = [images(workload.files()).manifest for workload in (SMALL, WIDE)]
            for _ in range(rounds):
                yield name, time_load(side, *manifests, for_task=name.endswith("task_start"))

        own = [contender for contender in DAGS if contender.startswith("cosmos") == (side == "cosmos")]
        cases = {f"{each}_{workload.name}": (each, workload) for workload in (SMALL, LARGE) for each in own}
        if names := [name for name in cases if wanted(name) and name != "cosmos_default_l"]:
            with airflow_for(postgres, side) as (airflow, warehouse):
                for name in names:
                    dag = add_dag(airflow, warehouse, images, *cases[name])
                    for _ in range(rounds):
                        yield name, time_run(dag, warehouse, postgres.cluster, *cases[name])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="REGEX", help="retake these, such as '_s$', and keep the rest")
    options = parser.parse_args()

    postgres, images = bring_up(find_engine())
    earlier = json.loads(OUTPUT.read_text())["runs"] if options.only and OUTPUT.exists() else {}
    runs = defaultdict(list)
    for name, figures in measurements(postgres, images, re.compile(options.only).search, options.rounds):
        print(name, figures, flush=True)
        runs[name].append(figures)
        write(earlier | runs)
    print(json.dumps(json.loads(OUTPUT.read_text())["ratios"], indent=2))


def write(runs):
    medians = {name: {key: median(run[key] for run in each) for key in each[0]} for name, each in runs.items()}
    ratios = {
        name: round(medians[theirs]["wall_s"] / medians[ours]["wall_s"], 2)
        for name, (theirs, ours) in RATIOS.items()
        if theirs in medians and ours in medians
    }
    OUTPUT.write_text(json.dumps({"ratios": ratios, "medians": medians, "runs": runs}, indent=2))
    OUTPUT.with_suffix(".svg").write_text(draw(medians))


main()
