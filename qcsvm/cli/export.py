"""The command `qcsvm export`, which writes a model as an ONNX file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from qcsvm.cli import options

if TYPE_CHECKING:
    from qcsvm.export.agreement import Export
    from qcsvm.export.plan import Plan

_TO_LOCATE = (
    "The file does not locate the part: your program must. Find the pattern from {} in the frame "
    "with any pattern matcher, warp the area that it covers upright, and give that as the input. "
    "Pass no part that is not found, or whose pose lies outside the ranges in locate.json. "
    "docs/locate.md has the steps. For a part that a fixture holds, remove `locate` from the "
    "config and run it again: that export takes whole frames."
)


@click.command()
@options.model
@click.option("-o", "--out", type=options.FILE, required=True, help="The ONNX file to write.")
@click.option(
    "--precision",
    type=click.Choice(["float32", "float64"]),
    default="float32",
    help="float64 is more exact, but only onnxruntime runs it correctly.",
)
@click.option("--view", metavar="NAME", help="Export one view alone.  [default: all, for a part]")
@click.option(
    "--size",
    type=(options.COUNT, options.COUNT),
    metavar="WIDTH HEIGHT",
    help="The size of the camera's frames.  [default: that of the training photos]",
)
@click.option(
    "--channels",
    type=click.Choice([1, 3]),
    help="1 for gray frames, or 3 for RGB.  [default: as trained]",
)
@click.option(
    "--bits", type=click.Choice([8, 16]), help="The bit depth of the frames.  [default: as trained]"
)
@click.option(
    "--check", type=options.EXISTING, metavar="PATH", help="Also compare on these photos."
)
def export(
    model: Path,
    out: Path,
    precision: str,
    view: str | None,
    size: tuple[int, int] | None,
    channels: int | None,
    bits: int | None,
    check: Path | None,
) -> None:
    """Write a model as ONNX, from raw pixels to score and verdict.

    The result is run in onnxruntime. If a verdict flips, nothing is written. A folder beside the
    file gets a few photos and their right scores, with which to test another runtime.
    """
    import numpy as np

    from qcsvm.core.errors import ConfigError
    from qcsvm.core.files import write_atomically
    from qcsvm.export.agreement import checked_export, require_agreement, write_probes
    from qcsvm.export.plan import Plan, write_recipe
    from qcsvm.export.trials import all_trials
    from qcsvm.model.file import read_model, refusing_damage

    if out.exists() and out.samefile(model):
        raise ConfigError(f"{out} is the model itself. Choose another --out.")
    stored = read_model(model, to_predict=False)
    with refusing_damage(model):
        plan = Plan.of(stored, getattr(np, precision), view, size, channels, bits)
    result = checked_export(plan, all_trials(plan, check))
    click.echo(
        f"Compared on {result.count:,} inputs: the largest score difference is "
        f"{result.largest_difference:.1e}, and {len(result.flipped):,} verdicts flipped."
    )
    require_agreement(plan, result, out)
    probes = write_probes(plan, result.probes, out)
    locators = {plan.input_name(view): x.locator for view, x in plan.located.items() if x.locator}
    instructions = [_TO_LOCATE.format(write_recipe(locators, out))] if locators else []
    write_atomically(out, result.content)
    click.echo("\n".join([*_description(plan, result, out, probes), *instructions]), err=True)


def _description(plan: "Plan", result: "Export", out: Path, probes: Path) -> Iterator[str]:
    """Yield the sentences that tell the user what was written, and how to use it."""
    from qcsvm.core.labels import GOOD

    inputs = []
    for view, camera in plan.frames.items():
        form = "features"
        if camera:
            form = f"{camera.size[0]}×{camera.size[1]}×{camera.channels}, {camera.bits} bits"
        inputs.append(f"{plan.input_name(view)} {form}" if len(plan.frames) > 1 else form)
    yield f"Wrote {out}. Input: {'; '.join(inputs)}."
    if plan.stored.model.targets.classes:
        codes = (f"{code} {name or 'none'}" for code, name in enumerate(plan.verdicts))
        yield f"The output verdict_code: {', '.join(codes)}."
        if result.margin:
            yield f"For rounding, a score within {result.margin:g} of a limit gets review."
    if result.int8_difference is not None:
        yield (
            "The model runs its network in int8 and the export in float32, which moved scores by "
            f"up to {result.int8_difference:.2g}. For an export with the model's own scores, train "
            "with tokens: {arithmetic: float32}."
        )
    if result.more_reviews:
        yield f"{result.more_reviews:,} of the inputs were too close to call, and got review."
    if plan.precision.__name__ == "float64":
        yield (
            "A float64 file is safe in onnxruntime alone. Other runtimes, such as OpenVINO and "
            "OpenCV, need --precision float32."
        )
    yield f"Test your runtime on the probes in {probes}."
    if plan.stored.model.targets.good and all(probe.verdict != GOOD for probe in result.probes):
        yield "No probe is a good part, so none tests that verdict. Give good parts to --check."
