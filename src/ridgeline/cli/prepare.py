"""`ridgeline prepare`"""

from typing import Annotated

from ridgeline.cli import session
from ridgeline.cli.shared import option
from ridgeline.progress import stage
from ridgeline.report.terminal import say


def command(
    target: Annotated[
        str, option("CPU", "The oldest CPU that will run them, as gcc names it: x86-64-v3 has AVX2.")
    ] = "native",
) -> None:
    with session.working():
        stage("Building the kernels")
        from ridgeline.inference import shipping

        folder = shipping.prepare(target)
    say(f"The kernels are in {folder}. Where RIDGELINE_CACHE holds that folder, a twin needs no compiler.")
