"""`worker` and `compile`: what runs in a worker's image."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def worker(
    plan: Annotated[
        str,
        typer.Argument(help="The plan to follow, such as DATASET/builds/ID/convert.json.", metavar="PLAN"),
    ],
    index: Annotated[
        int,
        typer.Option(
            envvar=["JOB_COMPLETION_INDEX", "CLOUD_RUN_TASK_INDEX"],
            min=0,
            help="This worker's number. By default, $JOB_COMPLETION_INDEX or $CLOUD_RUN_TASK_INDEX.",
            metavar="N",
        ),
    ],
) -> None:
    """Do one worker's part of a build. Kubernetes, Cloud Run and the local runner call this."""
    from shardmill.build.workers.worker import work
    from shardmill.maintenance.doctor.worker import CHECKUP, check_up

    if plan.endswith(f"/{CHECKUP}"):
        check_up(plan)
    else:
        work(plan, index)


@commands.command("compile")
def compile_kernels(
    this_cpu: Annotated[bool, typer.Option("--this-cpu", help="Only the fastest code for this CPU.")] = False,
    any_cpu: Annotated[
        bool, typer.Option("--any-cpu", help="Only code for any x86-64 CPU with AVX2, or any 64-bit Arm.")
    ] = False,
) -> None:
    """Compile now, for this CPU and for others. Otherwise each command compiles what it needs, once."""
    from shardmill.kernels.compiling import compile_everything, compile_portably

    if this_cpu or not any_cpu:
        compile_everything()
    if any_cpu or not this_cpu:
        compile_portably()
